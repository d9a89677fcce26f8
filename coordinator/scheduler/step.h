#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "engine/ops/batch.h"
#include "engine/sampling/sampler.h"

namespace shoal {

// One pass through the stages. Every stage must run an epoch's steps in the order of their numbers.
struct Step {
  uint64_t number = 0;  // from 1 in each epoch
  Batch batch;
  std::vector<SampleRequest> samples;  // one for each output row, in order; may be empty
};

// What came of one output row.
struct RowResult {
  Sample sample;
  std::string error;          // if not empty there is no sample, and the row's request fails
  std::vector<Token> drafts;  // the guesser's guesses at what follows the sample
  bool skipped = false;       // it follows a wrong guess, and so has no sample
};

// The segments of a step in which a stage made a NaN, by index, and what to say of it.
using SpoiledSegments = std::map<uint32_t, std::string>;

}  // namespace shoal
