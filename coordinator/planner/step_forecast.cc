#include "coordinator/planner/step_forecast.h"

#include <algorithm>
#include <utility>

#include "coordinator/planner/search.h"

namespace shoal {
namespace {

// These change no choice between plans, so the cost model leaves them out. With a small model they
// are much of a step.
constexpr double kFixedSecondsPerStep = 500e-6;
constexpr double kSamplingSecondsPerLogit = 20e-9;

planning::StepShape shape_of(const Batch& batch) {
  planning::StepShape shape{.tokens = static_cast<double>(batch.rows()),
                            .sequences = static_cast<double>(batch.segments.size()),
                            .outputs = static_cast<double>(batch.outputs()),
                            .overlapped = true};
  for (const Segment& segment : batch.segments) {
    shape.depth += (segment.position + segment.length / 2.0) * segment.length / shape.tokens;
  }
  return shape;
}

}  // namespace

StepForecast::StepForecast(const ModelLayout& layout, std::vector<WorkerDescription> workers,
                           const Plan& plan)
    : sums_(layout),
      workers_(std::move(workers)),
      stages_(plan.stages),
      mtp_(plan.pipeline.capacity.mtp),
      costs_(sums_, workers_, planning::workers_of(stages_), plan.pipeline.capacity,
             plan.pipeline.stages) {}

std::vector<double> StepForecast::of(const Batch& batch) const {
  const planning::StepShape shape = shape_of(batch);
  std::vector<double> seconds = costs_.busy_seconds(stages_, shape);
  for (double& each : seconds) each += kFixedSecondsPerStep;

  const Stage& last = stages_.back();
  double after_layers = shape.outputs * sums_.config().vocabulary * kSamplingSecondsPerLogit;
  if (mtp_) {
    // The MTP head is a layer like the last with the output matrix, and runs once for each guess.
    const uint32_t passes =
        std::max(1U, std::ranges::max(batch.segments, {}, &Segment::drafts).drafts);
    after_layers +=
        passes * costs_.seconds_without_hosts(last, last.end_layer - 1, last.end_layer, shape);
  }
  if (last.partners.empty()) seconds[last.owner] += after_layers;
  for (const Partner& partner : last.partners) seconds[partner.worker] += after_layers;
  return seconds;
}

}  // namespace shoal
