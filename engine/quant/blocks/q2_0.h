#pragma once

#include "engine/base/numbers.h"
#include "engine/quant/blocks/fields.h"
#include "engine/quant/weight_type.h"

namespace shoal {

// value = scale * (code - 1)
struct BlockQ2_0 {
  static constexpr WeightType kType = WeightType::kQ2_0;
  static constexpr int kValues = 64;

  Half scale;
  uint8_t pairs[16];  // four consecutive codes to a byte, from its lowest bits

  constexpr float value(int index) const {
    return half_to_float(scale) * static_cast<float>(packed_field<2>(pairs, index) - 1);
  }
};

}  // namespace shoal
