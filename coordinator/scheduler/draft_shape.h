// How to cut a stream's drafts so that it gets the most tokens a second. The scheduler asks for
// each step, and the planner for each plan. Pure functions.
#pragma once

#include <cstdint>
#include <span>

#include "coordinator/scheduler/draft_costs.h"

namespace shoal {

// A stream keeps so many *pieces* in flight, each of so many rows, in steps that follow each other
// through the stages. Only the first row of the first piece is no guess. More rows share one pass
// over the dense weights, but read more experts; more pieces use stages that would be idle.
struct DraftShape {
  uint32_t pieces = 1;
  uint32_t rows = 1;
  // As a Batch's `guesses_ahead`, for two pieces of one row and costs with `shared_logits`. A right
  // guess's token then comes sooner, and a wrong one's waits for the guesser's layer.
  bool guesses_ahead = false;

  uint32_t guesses() const { return pieces * rows - 1; }
  bool operator==(const DraftShape&) const = default;
};

// A stream's circumstances. Borrows everything.
struct DraftSetting {
  const DraftCosts& costs;
  uint32_t stages = 1;
  uint32_t streams = 1;  // that share them, and are taken to do alike
  uint32_t depth = 0;
  // Of each guess that there can be, that it is right if those before it are.
  std::span<const double> chances;
  // What it takes to make them, for all of a step's streams. Copies from the context take nothing.
  GuesserSeconds making;
  // Whether a run's first piece can leave before the guesses for the others are made.
  bool answers_early = true;
};

// Of one stream, in the long run. The shape must have no more guesses than there are chances.
double tokens_per_second(const DraftSetting& setting, DraftShape shape);

// The quickest shape with at least `least_guesses`, or with all that there are.
DraftShape best_shape(const DraftSetting& setting, uint32_t least_guesses = 0);

}  // namespace shoal
