#include "coordinator/planner/step_forecast.h"

#include <algorithm>
#include <utility>

#include "coordinator/planner/search.h"

namespace shoal {
namespace {

// Far more than the cost model expects of these, since with a small model they are much of a step.
constexpr double kFixedSecondsPerStep = 500e-6;
constexpr double kSamplingSecondsPerLogit = 20e-9;

}  // namespace

StepForecast::StepForecast(const ModelLayout& layout, std::vector<WorkerDescription> workers,
                           const Plan& plan)
    : sums_(layout),
      workers_(std::move(workers)),
      stages_(plan.stages),
      draft_costs_(plan.pipeline.draft_costs),
      costs_(sums_, workers_, planning::workers_of(stages_), plan.pipeline.capacity,
             plan.pipeline.stages) {}

std::vector<double> StepForecast::of(const Batch& batch) const {
  planning::StepShape shape = planning::shape_of(batch);
  shape.overlapped = true;
  std::vector<double> seconds = costs_.busy_seconds(stages_, shape);
  for (double& each : seconds) each += kFixedSecondsPerStep;

  const Stage& last = stages_.back();
  double after_layers = shape.outputs * sums_.config().vocabulary * kSamplingSecondsPerLogit;
  // A guesser follows every row, and then runs for each guess of the sequences that ask for any. A
  // further row is taken to add the same part to its time as to the model's.
  const GuesserSeconds& guesser = draft_costs_.guesser;
  const auto growth = [&](uint32_t rows) {
    return draft_costs_.step(rows, static_cast<uint32_t>(shape.depth)).latency /
           draft_costs_.shallow[0].latency;
  };
  after_layers += guesser.next * growth(batch.rows());
  if (const uint32_t guesses = std::ranges::max(batch.segments, {}, &Segment::drafts).drafts) {
    after_layers += guesser.of(0, guesses) * growth(batch.outputs());
  }
  if (last.partners.empty()) seconds[last.owner] += after_layers;
  for (const Partner& partner : last.partners) seconds[partner.worker] += after_layers;
  return seconds;
}

}  // namespace shoal
