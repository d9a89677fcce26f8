#pragma once

#include "engine/quant/blocks/q4_k.h"

namespace shoal {

// Q4_K with a fifth bit on every code.
struct BlockQ5_K {
  static constexpr WeightType kType = WeightType::kQ5_K;
  static constexpr int kValues = 256;

  GroupScales scales;
  uint8_t high_bits[32];  // bit g of byte i belongs to value i of group g
  uint8_t nibbles[128];

  constexpr float value(int index) const {
    const int group = index / 32;
    const int low = (nibbles[group / 2 * 32 + index % 32] >> (group % 2 * 4)) & 15;
    return scales.apply(group, low | ((high_bits[index % 32] >> group) & 1) << 4);
  }
};

}  // namespace shoal
