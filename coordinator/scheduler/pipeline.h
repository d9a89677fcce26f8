// What the scheduler knows of a plan, and how it cuts prompts and drafts to suit.
#pragma once

#include <cstdint>

#include "coordinator/scheduler/draft_costs.h"
#include "engine/base/numbers.h"
#include "engine/ops/capacity.h"

namespace shoal {

// What a chunk of a prompt costs, in units of work: one token at the start of a sequence.
struct ChunkCosts {
  // Reading the weights once more. A few tokens' worth if each token uses all the weights, and far
  // more if each uses a small part of them, since a chunk still reads nearly all.
  double overhead = 16;
  // The position at which a token costs twice as much as the first, for the pages that it reads.
  double doubling_depth = 16384;
  // The part of the work that is left which a chunk has beyond the last one's work.
  double taper = 0;
  // What that loses with each token of depth. Stages differ in their attention layers, so one that
  // is quicker than the first early in a prompt need not stay so.
  double taper_loss = 0;

  double taper_at(uint32_t depth) const { return taper - taper_loss * depth; }
  // Of the tokens from `first` up to `end`, without the overhead.
  double work(uint32_t first, uint32_t end) const;
  // How many tokens from `first` on come to `work`.
  double tokens_for(uint32_t first, double work) const;
};

// What the user asks of drafts, besides `Capacity::draft_tokens`.
struct DraftRules {
  uint32_t least_tokens = 0;  // so many guesses are verified whatever they cost
  double least_chance = 0;    // of each guess
  bool copies = false;        // whether guesses are copied from the context, beside any guesser's
  uint32_t least_match = 3;   // for those: how many of the last tokens must have occurred before
};

struct Pipeline {
  Capacity capacity;
  uint32_t stages = 1;
  uint32_t context_tokens = 0;  // the most that one sequence can hold; within the pool
  ChunkCosts costs;
  // Whether a sequence has state in its slot besides its pages. Slot state cannot be cut back to an
  // earlier token, so a prefix can then be reused only up to a snapshot.
  bool has_slot_state = false;
  // For an encoder. A prompt is never cut, and may fill the context, since nothing follows it.
  bool takes_whole_prompts = false;
  DraftCosts draft_costs;
  DraftRules draft_rules;

  // Of so many streams, which are dealt evenly to the steps in flight.
  uint32_t streams_in_step(uint32_t streams) const { return ceil_div(streams, stages); }
  // The most guesses that each of them can have in flight, for the rows that steps have.
  uint32_t most_guesses(uint32_t streams) const;

  // The work to put in a step while so much is left, so that prompts of `total_work` in all end
  // soonest. The deepest of them ends at `depth`.
  double step_work(double total_work, double work_left, uint32_t depth) const;
  // Whether that falls as they near their end.
  bool tapers(double total_work, uint32_t depth) const;
  // The most prompt work in a step while streams are decoding, since they all wait for it.
  double step_work_beside_streams() const;
  // The length of the next chunk of the tokens from `first` up to `end`: the first of as few
  // chunks of equal work as keep to about `most_work`, and to `most_tokens`.
  uint32_t chunk_tokens(uint32_t first, uint32_t end, double most_work, uint32_t most_tokens) const;
};

}  // namespace shoal
