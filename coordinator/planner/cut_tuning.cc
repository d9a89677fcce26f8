#include "coordinator/planner/cut_tuning.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "coordinator/planner/cut_levelling.h"
#include "coordinator/planner/draft_forecast.h"

namespace shoal::planning {
namespace {

// Trials, times the stages in each.
constexpr size_t kTuningEffort = 16000;
// A smaller gain is within the errors of a prediction, and plans should not turn on those.
constexpr double kLeastTuningGain = 1.004;
// A gain for a long prompt or for many streams counts this much of one for the default workload,
constexpr double kWeightOfOtherWork = 0.25;
// which may take this many times as long for their sake.
constexpr double kMostLossForOtherWork = 1.02;
// Guesses may all be wrong, so a cut that suits them must cost plain streams next to nothing.
constexpr double kMostLossForDrafts = 1.01;
// It also takes layers from the last stage, which a long prompt then leaves idle.
constexpr double kMostPromptLossForDrafts = 1.05;
// A divided block is stored, sent and held twice, so such blocks must gain this much together.
constexpr double kLeastDividingGain = 1.02;

constexpr Workload kLongPrompt{.prompt_tokens = 32768, .answer_tokens = 0};
constexpr Workload kOneStream{.prompt_tokens = 1};
constexpr Workload kManyStreams{.prompt_tokens = 1, .streams = 1 << 16};

// Moves the cut after a stage by one block. Returns whether the new cut can be made: within no
// layer's experts, since they go with its owner, nor in the last layer, which a prompt skips.
bool move_cut(const ModelConfig& config, bool later, Stage& before, Stage& after) {
  uint32_t& layer = before.end_layer;
  uint32_t& block = before.end_block;
  if (later) {
    if (++block == config.trunk[layer].size()) ++layer, block = 0;
  } else {
    if (block == 0) block = static_cast<uint32_t>(config.trunk[--layer].size());
    --block;
  }
  after.first_layer = layer;
  after.first_block = block;
  return before.first_layer < layer && layer < after.end_layer && can_cut(config, layer, block);
}

// Moves runs of neighbouring cuts together, which takes work from one stage and gives it to another
// that may be far away, for as long as that lowers the score.
std::vector<Stage> descend(const ModelConfig& config, std::vector<Stage> stages,
                           const auto& score_of) {
  size_t trials = kTuningEffort / stages.size();
  double best = score_of(stages);
  for (double before = INFINITY; best < before;) {
    before = best;
    std::vector<Stage> next = stages;
    const auto try_runs = [&](size_t last_cut, int blocks) {
      std::vector<Stage> moved = stages;
      for (size_t cut = last_cut + 1; cut-- > 0 && trials > 0; --trials) {
        for (int count = 0; count < std::abs(blocks); ++count) {
          if (!move_cut(config, blocks > 0, moved[cut], moved[cut + 1])) return;
        }
        const double score = score_of(moved);
        if (score >= best || score * kLeastTuningGain >= before) continue;
        best = score;
        next = moved;
      }
    };
    // The last stage has the head, so it is the likeliest to be out of line.
    for (size_t last_cut = stages.size() - 1; last_cut-- > 0;) {
      for (const int blocks : {1, -1, 2, -2}) try_runs(last_cut, blocks);
    }
    stages = std::move(next);
  }
  return stages;
}

// Levelling gives each stage all that it has time for, which may divide a block to no purpose.
std::vector<Stage> without_idle_divisions(const ModelConfig& config, std::vector<Stage> stages,
                                          const auto& score_of) {
  double best = score_of(stages);
  for (size_t cut = 0; cut + 1 < stages.size(); ++cut) {
    if (!stages[cut].end_division) continue;
    std::vector<Stage> whole = stages;
    whole[cut].end_division = whole[cut + 1].first_division = {};
    const auto try_whole = [&] {
      const double score = score_of(whole);
      if (score > best) return;
      best = score;
      stages = whole;
    };
    try_whole();
    if (move_cut(config, /*later=*/true, whole[cut], whole[cut + 1])) try_whole();
  }
  return stages;
}

// No single cut's move shortens the slowest of several stages that are nearly level, so all are
// levelled at once. That changes which drafts pay, and so it is done twice.
std::vector<Stage> divide_blocks(const CostModel& costs, const MemoryModel& memory,
                                 const std::vector<Stage>& stages, std::span<const Space> limits,
                                 const auto& score_of) {
  const ModelConfig& config = costs.sums().config();
  if (config.moe.experts == 0) return stages;
  const auto levelled = [&](const std::vector<Stage>& from) {
    return level_cuts(costs, memory, from, limits, drafted_step(costs, from, kManyStreams),
                      costs.schedule(kLongPrompt).chunk);
  };
  const std::vector<Stage> level =
      without_idle_divisions(config, levelled(levelled(stages)), score_of);
  return score_of(level) * kLeastDividingGain < score_of(stages) ? level : stages;
}

}  // namespace

std::vector<Stage> tune_cuts(const CostModel& costs, const MemoryModel& memory,
                             std::vector<Stage> stages, std::span<const Space> limits) {
  using Stages = std::span<const Stage>;
  const ModelConfig& config = costs.sums().config();
  const auto seconds = [&](Stages cuts, const Workload& workload) {
    return costs.predict(cuts, workload, Chunks::kTapered).seconds;
  };
  const auto score = [](double usual, double long_prompt, double many_streams) {
    return usual * std::pow(long_prompt * many_streams, kWeightOfOtherWork);
  };

  const double most_seconds = kMostLossForOtherWork * seconds(stages, {});
  const auto plain_score = [&](Stages cuts) {
    const double usual = seconds(cuts, {});
    const bool allowed = usual <= most_seconds && memory.fits(cuts, limits);
    return allowed ? score(usual, seconds(cuts, kLongPrompt), seconds(cuts, kManyStreams))
                   : INFINITY;
  };
  stages = descend(config, stages, plain_score);
  if (!costs.capacity().has_guesser())
    return divide_blocks(costs, memory, stages, limits, plain_score);

  const auto with_drafts = [&](Stages cuts, const Workload& workload) {
    return predict_with_drafts(costs, cuts, workload).seconds_with_drafts;
  };
  const double most_for_one = kMostLossForDrafts * seconds(stages, kOneStream);
  const double most_for_many = kMostLossForDrafts * seconds(stages, kManyStreams);
  const double most_for_prompt = kMostPromptLossForDrafts * seconds(stages, kLongPrompt);
  const auto score_with_drafts = [&](Stages cuts) {
    const double long_prompt = seconds(cuts, kLongPrompt);
    const bool allowed = memory.fits(cuts, limits) && seconds(cuts, kOneStream) <= most_for_one &&
                         seconds(cuts, kManyStreams) <= most_for_many &&
                         long_prompt <= most_for_prompt;
    return allowed ? score(with_drafts(cuts, {}), long_prompt, with_drafts(cuts, kManyStreams))
                   : INFINITY;
  };
  stages = descend(config, stages, score_with_drafts);
  return divide_blocks(costs, memory, stages, limits, score_with_drafts);
}

}  // namespace shoal::planning
