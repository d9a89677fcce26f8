// Dropping the routed experts that do least, by REAP (arXiv 2510.13999). An expert's score is the
// mean, over the tokens that were routed to it, of the router's weight times its result's length.
#pragma once

#include <cstdint>

#include "coordinator/convert/importance.h"
#include "coordinator/fit/model.h"

namespace shoal::fit {

// What a text has told of a trunk's experts.
struct Coverage {
  uint32_t unreached = 0;  // over all layers
  // The fewest that every layer can keep, with all its unreached ones and a token's worth of
  // others.
  uint32_t least_kept = 0;
};

// Without scores for a layer, all of its experts are unreached.
Coverage coverage_of(const ModelConfig& config, const hub::ImportanceMatrix& importance);

// With `kept` experts in every layer, in their old order. One that the text never reached may be
// what another text needs, so those are kept first, and then the highest scores.
Model prune(const Model& model, uint32_t kept, const hub::ImportanceMatrix& importance);

}  // namespace shoal::fit
