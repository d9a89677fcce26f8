#pragma once

#include "engine/base/numbers.h"
#include "engine/quant/blocks/codebooks.h"
#include "engine/quant/blocks/fields.h"
#include "engine/quant/weight_type.h"

namespace shoal {

// Eight groups of 32, with an entry of a grid for each eight values:
// value = scale * group_scale * (ternary ± 1/8), where a group has one sign
struct BlockIQ1_S {
  static constexpr WeightType kType = WeightType::kIQ1_S;
  static constexpr int kValues = 256;

  Half scale;
  uint8_t entries[32];
  uint16_t groups[8];  // three high bits for each entry, then three of scale, and the sign

  constexpr int group_scale(int group) const { return 2 * ((groups[group] >> 12) & 7) + 1; }
  constexpr int code(int index) const {
    const int group = groups[index / 32];
    const int entry = entries[index / 8] | ((group >> (index / 8 % 4 * 3)) & 7) << 8;
    return ternary_code(kIq1Grid[entry], (group >> 15) != 0, index);
  }
  constexpr float value(int index) const {
    return half_to_float(scale) / 8 * static_cast<float>(group_scale(index / 32) * code(index));
  }
};

}  // namespace shoal
