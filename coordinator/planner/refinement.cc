#include "coordinator/planner/refinement.h"

#include <algorithm>
#include <utility>

namespace shoal::planning {
namespace {

// Trials, times the holdings in each.
constexpr size_t kEffort = 8000;

// From a stage's owner to its holding number `host`, or back if negative. For host zero, layers
// from the next stage.
struct Move {
  size_t stage = 0;
  size_t host = 0;
  int count = 0;
};

// Returns whether everyone is left with something.
bool apply(const Move& move, uint32_t experts, std::vector<Stage>& stages) {
  Stage& stage = stages[move.stage];
  if (move.host == 0) {
    Stage& next = stages[move.stage + 1];
    next.first_layer = stage.end_layer += move.count;
    return stage.first_layer < stage.end_layer && next.first_layer < next.end_layer;
  }
  const auto add = [&](Holding& holding, int count) {
    holding.experts += count;
    holding.load += static_cast<double>(count) / experts;
    return holding.experts > 0 && holding.experts < experts;
  };
  return add(stage.holdings[0], -move.count) && add(stage.holdings[move.host], move.count);
}

// The boldest first.
std::vector<Move> moves_for(std::span<const Stage> stages, uint32_t experts) {
  std::vector<Move> moves;
  const auto add = [&](size_t stage, size_t host, int count) {
    moves.push_back({stage, host, count});
    moves.push_back({stage, host, -count});
  };
  for (size_t stage = 0; stage + 1 < stages.size(); ++stage) add(stage, 0, 1);
  for (int count = std::max(1, static_cast<int>(experts) / 4); count > 0; count /= 2) {
    for (size_t stage = 0; stage < stages.size(); ++stage) {
      for (size_t host = 1; host < stages[stage].holdings.size(); ++host) add(stage, host, count);
    }
  }
  return moves;
}

}  // namespace

std::vector<Stage> refine(std::vector<Stage> stages, uint32_t experts,
                          const SecondsOf& seconds_of) {
  size_t holdings = 0;
  for (const Stage& stage : stages) holdings += std::max<size_t>(1, stage.holdings.size());
  size_t trials = kEffort / holdings;
  double best = seconds_of(stages);
  const auto improves = [&](std::initializer_list<Move> moves) {
    if (trials == 0) return false;
    --trials;
    std::vector<Stage> moved = stages;
    for (const Move& move : moves) {
      if (!apply(move, experts, moved)) return false;
    }
    const double seconds = seconds_of(moved);
    if (seconds >= best) return false;
    best = seconds;
    stages = std::move(moved);
    return true;
  };

  const std::vector<Move> moves = moves_for(stages, experts);
  for (double before = 0; best != before;) {
    before = best;
    for (const Move& move : moves) {
      while (improves({move})) {
      }
    }
    if (best != before) continue;
    // Where memory is full or the stages are level, a move pays only together with another.
    for (size_t one = 0; one < moves.size() && trials > 0; ++one) {
      for (size_t other = one + 1; other < moves.size(); ++other) {
        if (moves[one].stage == moves[other].stage && moves[one].host == moves[other].host)
          continue;
        while (improves({moves[one], moves[other]})) {
        }
      }
    }
  }
  return stages;
}

}  // namespace shoal::planning
