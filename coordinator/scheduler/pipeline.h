// What the scheduler knows of a plan, and how it cuts prompts to suit.
#pragma once

#include <cstdint>

#include "engine/model/share.h"

namespace shoal {

// What a chunk of a prompt costs, in units of work: one token at the start of a sequence.
struct ChunkCosts {
  // Reading the weights once more. A few tokens' worth for a dense model, and far more for a MoE,
  // where a chunk reads nearly every expert and each token uses few.
  double overhead = 16;
  // The position at which attention has made a token twice as dear.
  double doubling_depth = 16384;

  // Of the tokens from `first` up to `end`, without the overhead.
  double work(uint32_t first, uint32_t end) const;
  // How many tokens from `first` on come to `work`.
  double tokens_for(uint32_t first, double work) const;
};

struct Pipeline {
  Capacity capacity;
  uint32_t stages = 1;
  uint32_t context_tokens = 0;  // the most that one sequence can hold; within the pool
  ChunkCosts costs;

  // The work to put in each step, so that prompts of `total_work` in all end soonest.
  double step_work(double total_work) const;
  // The most prompt work in a step while streams are decoding, since they all wait for it.
  double step_work_beside_streams() const;
  // The length of the next chunk of the tokens from `first` up to `end`: the first of as few
  // chunks of equal work as keep to about `most_work`, and to `most_tokens`.
  uint32_t chunk_tokens(uint32_t first, uint32_t end, double most_work, uint32_t most_tokens) const;
};

}  // namespace shoal
