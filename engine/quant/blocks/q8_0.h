#pragma once

#include "engine/base/numbers.h"
#include "engine/quant/weight_type.h"

namespace shoal {

// value = scale * code
struct BlockQ8_0 {
  static constexpr WeightType kType = WeightType::kQ8_0;
  static constexpr int kValues = 32;

  Half scale;
  int8_t codes[32];

  constexpr float value(int index) const {
    return half_to_float(scale) * static_cast<float>(codes[index]);
  }
};

}  // namespace shoal
