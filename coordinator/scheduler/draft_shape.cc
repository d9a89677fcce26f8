#include "coordinator/scheduler/draft_shape.h"

#include <algorithm>

#include "engine/base/numbers.h"

namespace shoal {
namespace {

// Chances and costs are estimates, so a draft must promise to be this many times as quick as none.
constexpr double kMargin = 1.04;
// Keeps a run of guesses finite.
constexpr double kMostChance = 0.999;

// What is expected of a run, which lasts from one wrong guess to the next.
struct Run {
  double tokens = 0;
  double later_pieces = 0;  // that are answered after its first
};

// Once the pipeline is full, each new piece takes the place of the last one, and so has its
// chances. From there on the sums are geometric.
Run expected_run(std::span<const double> chances, DraftShape shape) {
  Run run;
  double reach = 1;  // the chance that every row so far is right
  for (uint32_t piece = 0, place = 0; piece < shape.pieces; ++piece) {
    const double reach_before = reach;
    Run own;
    for (uint32_t row = 0; row < shape.rows; ++row, ++place) {
      if (place != 0) reach *= std::min(chances[place - 1], kMostChance);
      own.tokens += reach;
      if (row == 0 && piece != 0) own.later_pieces = reach;
    }
    // A lone piece waits for its answer, so each is a run of its own.
    const bool repeats = piece != 0 && piece + 1 == shape.pieces && reach_before > 0;
    const double times = repeats ? 1 / (1 - reach / reach_before) : 1;
    run.tokens += times * own.tokens;
    run.later_pieces += times * own.later_pieces;
  }
  return run;
}

}  // namespace

double tokens_per_second(const DraftSetting& setting, DraftShape shape) {
  const DraftCosts& costs = setting.costs;
  const uint32_t in_step = ceil_div(setting.streams, setting.stages);
  const uint32_t steps = std::min(setting.streams, setting.stages);  // that take turns
  StepSeconds step = costs.step(in_step * shape.rows, setting.depth);
  if (shape.guesses_ahead) {
    const double ahead = setting.making.first + costs.shared_logits.value_or(0);
    step.latency += ahead;
    step.last += ahead;
  }
  // From one of the stream's answers to the next, with so many of its pieces in flight. An answer
  // waits for the first `awaited` of the guesses that are made after it.
  const auto gap = [&](const GuesserSeconds& making, uint32_t pieces, uint32_t standing,
                       uint32_t awaited) {
    const double guessing = making.of(standing, shape.guesses() - standing);
    const double period = std::max(step.before_last, step.last + guessing);
    return std::max((step.latency + making.of(standing, awaited)) / pieces, steps * period);
  };

  const Run run = expected_run(setting.chances, shape);
  double seconds =
      gap(setting.making, 1, 0, setting.answers_early ? shape.rows - 1 : shape.guesses());
  if (shape.pieces > 1) {
    const GuesserSeconds after_draw = shape.guesses_ahead ? GuesserSeconds{} : setting.making;
    seconds +=
        run.later_pieces * gap(after_draw, shape.pieces, shape.guesses() - shape.rows, shape.rows);
  }
  return run.tokens / (steps * shape.pieces > 1 ? costs.crowding * seconds : seconds);
}

DraftShape best_shape(const DraftSetting& setting, uint32_t least_guesses) {
  const auto most_rows = static_cast<uint32_t>(setting.chances.size()) + 1;
  const uint32_t least_rows = std::min(least_guesses + 1, most_rows);
  const uint32_t most_pieces = std::max(1U, setting.stages / setting.streams);
  DraftShape best{.rows = least_rows};
  double best_rate = tokens_per_second(setting, best) * (least_rows == 1 ? kMargin : 1);
  const auto consider = [&](DraftShape shape) {
    const double rate = tokens_per_second(setting, shape);
    if (!(rate > best_rate)) return;
    best = shape;
    best_rate = rate;
  };
  for (uint32_t pieces = 1; pieces <= most_pieces; ++pieces) {
    // Long pieces of nearly the same length have nearly the same rate, so only some are tried.
    for (uint32_t rows = ceil_div(least_rows, pieces); pieces * rows <= most_rows;
         rows += std::max(1U, rows / 4)) {
      consider({pieces, rows});
      if (pieces == 2 && rows == 1 && setting.costs.shared_logits)
        consider({pieces, rows, /*guesses_ahead=*/true});
    }
  }
  return best;
}

}  // namespace shoal
