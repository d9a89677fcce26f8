#pragma once

#include "engine/base/numbers.h"
#include "engine/quant/weight_type.h"

namespace shoal {

// The head of a Q4_K or Q5_K block, whose 256 values are eight groups of 32:
// value = scale * group_scale * code - min_scale * group_min
struct GroupScales {
  Half scale;
  Half min_scale;
  // Six bits each. Bytes 0-3 and 4-7 hold the scales and the minimums of groups 0-3, and above
  // them the top two bits of those of groups 4-7, whose low nibbles share bytes 8-11.
  uint8_t packed[12];

  constexpr int group_scale(int group) const {
    return group < 4 ? packed[group] & 63
                     : (packed[group + 4] & 15) | (packed[group - 4] >> 6) << 4;
  }
  constexpr int group_min(int group) const {
    return group < 4 ? packed[group + 4] & 63 : packed[group + 4] >> 4 | (packed[group] >> 6) << 4;
  }
  constexpr float apply(int group, int code) const {
    return half_to_float(scale) * static_cast<float>(group_scale(group)) *
               static_cast<float>(code) -
           half_to_float(min_scale) * static_cast<float>(group_min(group));
  }
};

struct BlockQ4_K {
  static constexpr WeightType kType = WeightType::kQ4_K;
  static constexpr int kValues = 256;

  GroupScales scales;
  uint8_t nibbles[128];  // each 32 bytes hold one group in the low nibbles, the next in the high

  constexpr float value(int index) const {
    const int group = index / 32;
    return scales.apply(group, (nibbles[group / 2 * 32 + index % 32] >> (group % 2 * 4)) & 15);
  }
};

}  // namespace shoal
