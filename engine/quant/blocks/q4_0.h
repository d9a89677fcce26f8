#pragma once

#include "engine/base/numbers.h"
#include "engine/quant/weight_type.h"

namespace shoal {

// value = scale * (code - 8)
struct BlockQ4_0 {
  static constexpr WeightType kType = WeightType::kQ4_0;
  static constexpr int kValues = 32;

  Half scale;
  uint8_t nibbles[16];  // the low ones are values 0 to 15, the high ones 16 to 31

  constexpr float value(int index) const {
    const int code = (nibbles[index % 16] >> (index / 16 * 4)) & 15;
    return half_to_float(scale) * static_cast<float>(code - 8);
  }
};

}  // namespace shoal
