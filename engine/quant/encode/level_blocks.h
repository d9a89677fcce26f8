// The encoders of the types that give each weight a code of its own. Each takes a block of zeros.
#pragma once

#include "engine/quant/blocks.h"
#include "engine/quant/encode/group.h"

namespace shoal::encoding {

void fit(BlockQ4_0& block, Group weights);
void fit(BlockQ5_0& block, Group weights);
void fit(BlockIQ4_NL& block, Group weights);

void fit(BlockQ4_1& block, Group weights);
void fit(BlockQ5_1& block, Group weights);

void fit(BlockQ3_K& block, Group weights);
void fit(BlockQ6_K& block, Group weights);
void fit(BlockIQ4_XS& block, Group weights);

void fit(BlockQ2_K& block, Group weights);
void fit(BlockQ4_K& block, Group weights);
void fit(BlockQ5_K& block, Group weights);

}  // namespace shoal::encoding
