// What drafts cost in a plan, and what they gain.
#pragma once

#include <span>

#include "coordinator/planner/cost_model.h"

namespace shoal::planning {

DraftCosts draft_costs(const CostModel& model, std::span<const Stage> stages);

// With the drafts that the scheduler would send, if a guesser has its usual odds.
Prediction predict_with_drafts(const CostModel& model, std::span<const Stage> stages,
                               const Workload& workload);

struct DraftedStep {
  StepShape shape;
  double seconds_of_guesser = 0;  // that the last stage has besides
};

// A step of the workload's streams, with the drafts that they would usually have.
DraftedStep drafted_step(const CostModel& model, std::span<const Stage> stages,
                         const Workload& workload);

}  // namespace shoal::planning
