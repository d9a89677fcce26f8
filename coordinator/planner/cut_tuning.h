#pragma once

#include <span>
#include <vector>

#include "coordinator/planner/cost_model.h"
#include "coordinator/planner/memory_model.h"

namespace shoal::planning {

// Improves a layer split by moving its cuts, also to between the blocks of a layer and into one. It
// weighs what the search for whole layers leaves out: tapered chunks, long prompts, many streams
// and drafts. `limits` has an entry for every worker.
std::vector<Stage> tune_cuts(const CostModel& costs, const MemoryModel& memory,
                             std::vector<Stage> stages, std::span<const Space> limits);

}  // namespace shoal::planning
