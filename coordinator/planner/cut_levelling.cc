#include "coordinator/planner/cut_levelling.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <span>

namespace shoal::planning {
namespace {

// Of the range in which the slowest stage's time is sought. They leave far less than an eighth of a
// block.
constexpr int kHalvings = 14;

struct Cut {
  uint32_t layer, block;
  RowDivision division;
};

// In the order that a step meets them.
std::vector<Cut> all_cuts(const ModelConfig& config) {
  std::vector<Cut> cuts;
  for (uint32_t layer = 1; layer < config.layers(); ++layer) {
    for (uint32_t block = 0; can_cut(config, layer, block); ++block) {
      const uint32_t ways = can_divide(config, layer, block) ? RowDivision::kWhole : 1;
      for (uint32_t part = 0; part < ways; ++part) cuts.push_back({layer, block, {part, part}});
    }
  }
  return cuts;
}

// The cuts that differ from the stage's last only for prompts.
std::vector<Cut> cuts_for_prompts(const ModelConfig& config, const Stage& stage) {
  const bool can = can_divide(config, stage.end_layer, stage.end_block);
  std::vector<Cut> cuts;
  for (uint32_t part = 0; part <= (can ? RowDivision::kWhole : 0); ++part) {
    cuts.push_back({stage.end_layer, stage.end_block, {stage.end_division.of_streams, part}});
  }
  return cuts;
}

void make_cut(const Cut& cut, Stage& before, Stage& after) {
  before.end_layer = after.first_layer = cut.layer;
  before.end_block = after.first_block = cut.block;
  before.end_division = after.first_division = cut.division;
}

// `choices_for(index)` are the cuts that may end that stage, in order, once those before are made.
void level(const CostModel& costs, std::span<Stage> stages, const DraftedStep& load,
           const auto& fits, const auto& choices_for) {
  const auto keeps_to = [&](const Stage& stage, double limit) {
    const StepTimes times = costs.step_times({&stage, 1}, load.shape);
    const bool is_last = &stage == &stages.back();
    return (is_last ? times.last + load.seconds_of_guesser : times.stages.front()) <= limit &&
           fits(stage);
  };
  // Gives each stage but the last as much as it has room and time for. Returns whether all have
  // both.
  const auto fill = [&](double limit) {
    bool all_keep_to_it = true;
    for (size_t index = 0; index + 1 < stages.size(); ++index) {
      const auto choices = choices_for(index);
      const auto too_far = std::ranges::partition_point(choices, [&](const Cut& cut) {
        make_cut(cut, stages[index], stages[index + 1]);
        return keeps_to(stages[index], limit);
      });
      const bool can_keep = too_far != choices.begin();
      make_cut(can_keep ? too_far[-1] : *too_far, stages[index], stages[index + 1]);
      all_keep_to_it &= can_keep;
    }
    return all_keep_to_it && keeps_to(stages.back(), limit);
  };

  double too_short = 0;
  double enough = costs.step_times(stages, load.shape).period + load.seconds_of_guesser;
  for (int count = 0; count < kHalvings; ++count) {
    const double limit = std::midpoint(too_short, enough);
    (fill(limit) ? enough : too_short) = limit;
  }
  fill(enough);
}

}  // namespace

std::vector<Stage> level_cuts(const CostModel& costs, const MemoryModel& memory,
                              std::vector<Stage> stages, std::span<const Space> limits,
                              const DraftedStep& streams, const StepShape& chunk) {
  const auto fits = [&](const Stage& stage) { return memory.fits({&stage, 1}, limits); };
  const ModelConfig& config = costs.sums().config();
  const std::vector<Cut> cuts = all_cuts(config);
  // Every stage must own a layer.
  level(costs, stages, streams, fits, [&](size_t index) {
    const auto later_stages = static_cast<uint32_t>(stages.size() - 1 - index);
    return std::span(
        std::ranges::upper_bound(cuts, stages[index].first_layer, {}, &Cut::layer),
        std::ranges::upper_bound(cuts, config.layers() - later_stages, {}, &Cut::layer));
  });
  level(costs, stages, {chunk}, fits,
        [&](size_t index) { return cuts_for_prompts(config, stages[index]); });
  return stages;
}

}  // namespace shoal::planning
