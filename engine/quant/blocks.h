// The list of weight types that Shoal computes with. Each is a struct with the layout of one
// block in the file, and a `value(index)` that defines what the block means.
#pragma once

#include "engine/quant/blocks/floats.h"
#include "engine/quant/blocks/iq1_m.h"
#include "engine/quant/blocks/iq1_s.h"
#include "engine/quant/blocks/iq2_s.h"
#include "engine/quant/blocks/iq2_xs.h"
#include "engine/quant/blocks/iq2_xxs.h"
#include "engine/quant/blocks/iq3_s.h"
#include "engine/quant/blocks/iq3_xxs.h"
#include "engine/quant/blocks/iq4_nl.h"
#include "engine/quant/blocks/iq4_xs.h"
#include "engine/quant/blocks/mxfp4.h"
#include "engine/quant/blocks/q2_0.h"
#include "engine/quant/blocks/q2_k.h"
#include "engine/quant/blocks/q3_k.h"
#include "engine/quant/blocks/q4_0.h"
#include "engine/quant/blocks/q4_1.h"
#include "engine/quant/blocks/q4_k.h"
#include "engine/quant/blocks/q5_0.h"
#include "engine/quant/blocks/q5_1.h"
#include "engine/quant/blocks/q5_k.h"
#include "engine/quant/blocks/q6_k.h"
#include "engine/quant/blocks/q8_0.h"

namespace shoal {

template <typename... Blocks>
struct BlockList {
  static constexpr WeightType kTypes[] = {Blocks::kType...};

  // Calls `visit.operator()<Block>()` for the block of `type`. False if there is none.
  template <typename Visit>
  static constexpr bool dispatch(WeightType type, Visit visit) {
    return ((type == Blocks::kType && (visit.template operator()<Blocks>(), true)) || ...);
  }
};

using SupportedBlocks =
    BlockList<BlockF32, BlockF16, BlockBF16, BlockQ8_0, BlockQ4_0, BlockQ4_K, BlockQ5_K, BlockQ6_K,
              BlockQ4_1, BlockQ5_0, BlockQ5_1, BlockQ2_K, BlockQ3_K, BlockIQ4_NL, BlockIQ4_XS,
              BlockIQ3_S, BlockIQ3_XXS, BlockIQ2_S, BlockIQ2_XS, BlockIQ2_XXS, BlockIQ1_M,
              BlockIQ1_S, BlockMXFP4, BlockQ2_0>;

}  // namespace shoal
