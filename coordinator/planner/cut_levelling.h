#pragma once

#include <span>
#include <vector>

#include "coordinator/planner/draft_forecast.h"
#include "coordinator/planner/memory_model.h"

namespace shoal::planning {

// The cuts of a layer split with which its slowest stage is through a step of `streams` soonest,
// where blocks may be divided. The same blocks are then divided to suit a prompt's `chunk`.
// `limits` has an entry for every worker, and `stages` keep to them.
std::vector<Stage> level_cuts(const CostModel& costs, const MemoryModel& memory,
                              std::vector<Stage> stages, std::span<const Space> limits,
                              const DraftedStep& streams, const StepShape& chunk);

}  // namespace shoal::planning
