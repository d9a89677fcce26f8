#pragma once

#include <vector>

#include "coordinator/planner/cost_model.h"
#include "engine/ops/batch.h"

namespace shoal {

// How long a plan's workers should each be busy with a step. It errs on the long side. The layout
// must outlive it. One thread at a time may call.
class StepForecast {
 public:
  StepForecast(const ModelLayout& layout, std::vector<WorkerDescription> workers, const Plan& plan);

  // In seconds, by worker.
  std::vector<double> of(const Batch& batch) const;

 private:
  const planning::ModelSums sums_;
  const std::vector<WorkerDescription> workers_;
  const std::vector<Stage> stages_;
  const planning::CostModel costs_;
};

}  // namespace shoal
