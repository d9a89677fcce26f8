#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "coordinator/planner/cost_model.h"
#include "coordinator/planner/memory_model.h"

namespace shoal::planning {

// The quickest way to give each of `stages`, in order, a range of layers with all their experts.
// Only their owners and partners are given. Empty if there is no way within `limits`, which has an
// entry for every worker.
std::vector<Stage> split_layers(const CostModel& costs, const MemoryModel& memory,
                                std::span<const Stage> stages, std::span<const Space> limits);

}  // namespace shoal::planning
