// The unquantized types, as blocks of one value.
#pragma once

#include "engine/base/numbers.h"
#include "engine/quant/weight_type.h"

namespace shoal {

struct BlockF32 {
  static constexpr WeightType kType = WeightType::kF32;
  static constexpr int kValues = 1;

  float number;

  constexpr float value(int /*index*/) const { return number; }
};

struct BlockF16 {
  static constexpr WeightType kType = WeightType::kF16;
  static constexpr int kValues = 1;

  Half bits;

  constexpr float value(int /*index*/) const { return half_to_float(bits); }
};

struct BlockBF16 {
  static constexpr WeightType kType = WeightType::kBF16;
  static constexpr int kValues = 1;

  uint16_t bits;

  constexpr float value(int /*index*/) const { return bfloat_to_float(bits); }
};

}  // namespace shoal
