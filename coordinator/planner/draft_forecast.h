// What drafts cost in a plan, and what they gain.
#pragma once

#include <span>

#include "coordinator/planner/cost_model.h"

namespace shoal::planning {

DraftCosts draft_costs(const CostModel& model, std::span<const Stage> stages);

// With the drafts that the scheduler would send, if a guesser has its usual odds.
Prediction predict_with_drafts(const CostModel& model, std::span<const Stage> stages,
                               const Workload& workload);

}  // namespace shoal::planning
