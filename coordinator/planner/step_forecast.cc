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
      costs_(sums_, workers_, planning::workers_of(stages_), plan.pipeline.capacity,
             plan.pipeline.stages) {}

std::vector<double> StepForecast::of(const Batch& batch) const {
  planning::StepShape shape = planning::shape_of(batch);
  shape.overlapped = true;
  std::vector<double> seconds = costs_.busy_seconds(stages_, shape);
  for (double& each : seconds) each += kFixedSecondsPerStep;

  const Stage& last = stages_.back();
  const uint32_t vocabulary = sums_.config().vocabulary;
  const planning::Guessing guessing = planning::guessing_in(batch, vocabulary);
  const double draws = shape.outputs + guessing.sequences * guessing.guesses * guessing.vocabulary;
  const double after_layers = draws * vocabulary * kSamplingSecondsPerLogit +
                              costs_.seconds_of_guesser(last, shape, guessing);
  if (last.partners.empty()) seconds[last.owner] += after_layers;
  for (const Partner& partner : last.partners) seconds[partner.worker] += after_layers;
  return seconds;
}

}  // namespace shoal
