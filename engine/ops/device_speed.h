#pragma once

namespace shoal {

// What a device can do, as measured with all of its threads.
struct DeviceSpeed {
  // The hardware's limits: reading memory in a stream, and int8 multiply-adds on registers.
  double peak_bytes_per_second = 0;
  double peak_multiply_adds_per_second = 0;
  // What our matrix kernels reach on 4-bit weights: for one token, and for a long batch.
  double decode_bytes_per_second = 0;
  double prefill_multiply_adds_per_second = 0;
  // What the attention and delta-rule kernels reach in a long batch.
  double float_multiply_adds_per_second = 0;
};

}  // namespace shoal
