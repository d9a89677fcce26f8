#pragma once

#include "engine/base/numbers.h"
#include "engine/quant/blocks/codebooks.h"
#include "engine/quant/blocks/fields.h"
#include "engine/quant/weight_type.h"

namespace shoal {

// Sixteen groups of 16, with an entry of a grid for each eight values:
// value = scale * group_scale * (ternary ± 1/8), where an entry has one sign
struct BlockIQ1_M {
  static constexpr WeightType kType = WeightType::kIQ1_M;
  static constexpr int kValues = 256;

  uint8_t entries[32];
  uint8_t entry_nibbles[16];  // three high bits, and the sign
  uint16_t quads[4];          // three bits of scale for four groups, then a nibble of the block's

  constexpr Half scale() const {
    int bits = 0;
    for (int quad = 0; quad < 4; ++quad) bits |= (quads[quad] >> 12) << (4 * quad);
    return static_cast<Half>(bits);
  }
  constexpr int group_scale(int group) const {
    return 2 * ((quads[group / 4] >> (group % 4 * 3)) & 7) + 1;
  }
  constexpr int code(int index) const {
    const int nibble = packed_field<4>(entry_nibbles, index / 8);
    return ternary_code(kIq1Grid[entries[index / 8] | (nibble & 7) << 8], (nibble & 8) != 0, index);
  }
  constexpr float value(int index) const {
    return half_to_float(scale()) / 8 * static_cast<float>(group_scale(index / 16) * code(index));
  }
};

}  // namespace shoal
