#include "coordinator/planner/draft_forecast.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "coordinator/scheduler/draft_shape.h"
#include "coordinator/scheduler/odds.h"
#include "coordinator/scheduler/vocabulary_use.h"

namespace shoal::planning {
namespace {

// What the scheduler would make of a workload's drafts, at their usual odds.
struct UsualDrafts {
  DraftShape shape;
  double gain = 1;  // over plain decoding
  double seconds_of_guesser = 0;
};

UsualDrafts usual_drafts(const CostModel& model, std::span<const Stage> stages,
                         const Workload& workload) {
  const Pipeline& pipeline = model.pipeline();
  if (!pipeline.capacity.has_guesser()) return {};
  const uint32_t streams = std::min(workload.streams, pipeline.capacity.slots);
  const std::vector<double> chances = ChainOdds().first(pipeline.most_guesses(streams));
  const DraftCosts costs = draft_costs(model, stages);
  const VocabularyUse usual(model.sums().config().vocabulary);
  const DraftSetting setting{
      .costs = costs,
      .stages = pipeline.stages,
      .streams = streams,
      .depth = workload.prompt_tokens + workload.answer_tokens / 2,
      .chances = chances,
      .making = usual.guesser_seconds(costs, pipeline.streams_in_step(streams))};
  const DraftShape shape = best_shape(setting);
  const uint32_t fresh = std::min(shape.rows, shape.guesses());
  return {shape, tokens_per_second(setting, shape) / tokens_per_second(setting, {}),
          setting.making.of(shape.guesses() - fresh, fresh)};
}

}  // namespace

DraftCosts draft_costs(const CostModel& model, std::span<const Stage> stages) {
  // However quick the products, a row has its logits to sample from.
  constexpr double kLeastRow = 0.03;
  const double one_row = model.step_times(stages, {.outputs = 1}).latency;
  const auto seconds = [&](double rows, double depth) {
    const StepTimes times =
        model.step_times(stages, {.tokens = rows, .outputs = rows, .depth = depth});
    const double more = std::max(0.0, one_row * (1 + (rows - 1) * kLeastRow) - times.latency);
    return StepSeconds{times.latency + more, times.before_last, times.last + more};
  };
  DraftCosts costs;
  for (uint32_t size = 0; size < DraftCosts::kSizes; ++size) {
    const double rows = 1 << size;
    costs.shallow.at(size) = seconds(rows, 0);
    costs.deep.at(size) = seconds(rows, DraftCosts::kDeep);
    costs.guessers.at(size) =
        model.guesser_seconds(stages.back(), {.tokens = rows, .sequences = rows});
  }
  if (model.capacity().mtp && !model.sums().layout().require_mtp().output) {
    costs.shared_logits = model.step_times(stages, {.outputs = 2}).latency - one_row;
  }
  if (stages.size() > 1) {
    const StepTimes crowded = model.step_times(stages, {.outputs = 1, .overlapped = true});
    const double others = crowded.travel + crowded.last - crowded.stages.back();
    costs.crowding = std::reduce(crowded.stages.begin(), crowded.stages.end(), others) / one_row;
  }
  return costs;
}

DraftedStep drafted_step(const CostModel& model, std::span<const Stage> stages,
                         const Workload& workload) {
  const UsualDrafts drafts = usual_drafts(model, stages, workload);
  StepShape step = model.schedule(workload).decode;
  step.tokens = step.outputs = step.sequences * drafts.shape.rows;
  return {step, drafts.seconds_of_guesser};
}

Prediction predict_with_drafts(const CostModel& model, std::span<const Stage> stages,
                               const Workload& workload) {
  Prediction prediction = model.predict(stages, workload, Chunks::kTapered);
  if (!model.capacity().has_guesser()) return prediction;
  const double gain = usual_drafts(model, stages, workload).gain;
  const double answering =
      1.0 * workload.streams * workload.answer_tokens / prediction.decode_tokens_per_second;
  prediction.drafted_tokens_per_second *= gain;
  prediction.seconds_with_drafts -= answering - answering / gain;
  return prediction;
}

}  // namespace shoal::planning
