// How much context, and for how many sequences, the workers have room.
#pragma once

#include <cstdint>
#include <span>

#include "coordinator/planner/model_sums.h"
#include "coordinator/planner/planner.h"

namespace shoal::planning {

// One with which some plan fits: what `options` ask for, and the rest as generous as can be.
// If there is none, throws an Error that gives the shortfall and what would fit.
Capacity choose_capacity(const ModelSums& sums, std::span<const WorkerDescription> workers,
                         const PlanOptions& options);

}  // namespace shoal::planning
