// The encoders of the types that keep signs, and an entry of a codebook for each few weights. Each
// takes a block of zeros.
#pragma once

#include "engine/quant/blocks.h"
#include "engine/quant/encode/group.h"

namespace shoal::encoding {

void fit(BlockIQ3_S& block, Group weights);
void fit(BlockIQ3_XXS& block, Group weights);
void fit(BlockIQ2_S& block, Group weights);
void fit(BlockIQ2_XS& block, Group weights);
void fit(BlockIQ2_XXS& block, Group weights);

}  // namespace shoal::encoding
