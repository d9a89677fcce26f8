// How much context, and for how many sequences, the workers have room.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "coordinator/planner/model_sums.h"
#include "coordinator/planner/planner.h"

namespace shoal::planning {

// Sequences and step size give way to keep this much context.
inline constexpr uint32_t kUsefulContext = 4096;
// What agents need. Only to reach this much is another split than by layers taken for the sake of
// context.
inline constexpr uint32_t kAmpleContext = 65536;
// So many snapshots are worth a slower plan.
inline constexpr uint32_t kVitalSnapshots = 8;

// With no more snapshots than those, unless the user has said how much they may take.
Capacity with_vital_snapshots(const PlanOptions& options, Capacity capacity);

// Of one snapshot, over all workers. Zero for a model with no slot state.
uint64_t snapshot_bytes(const ModelSums& sums, Capacity capacity);

// One with which some plan fits: what `options` ask for, and the rest as generous as can be.
std::optional<Capacity> find_capacity(const ModelSums& sums,
                                      std::span<const WorkerDescription> workers,
                                      const PlanOptions& options);

// What `options` ask for with the default sequences and step size, and the vital snapshots, if some
// plan fits with that. It needs a context to be asked for.
std::optional<Capacity> full_capacity(const ModelSums& sums,
                                      std::span<const WorkerDescription> workers,
                                      const PlanOptions& options);

// As `find_capacity`, but if there is none, throws an Error that gives the shortfall and what would
// fit.
Capacity choose_capacity(const ModelSums& sums, std::span<const WorkerDescription> workers,
                         const PlanOptions& options);

// A default context fills what a layer split leaves, and a tensor split needs a little more. This
// is `capacity` with the context that lets one fit, or unchanged if that much cannot be spared.
Capacity leave_room_for_partners(const ModelSums& sums, std::span<const WorkerDescription> workers,
                                 const PlanOptions& options, const Capacity& capacity);

}  // namespace shoal::planning
