#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "coordinator/planner/cost_model.h"
#include "coordinator/planner/memory_model.h"

namespace shoal::planning {

// Workers that share a range of layers: each owner has a part of the range as its stage, and every
// member holds some experts of all of it.
struct Team {
  std::vector<size_t> members;  // no more than there are experts
  std::vector<size_t> owners;   // among the members, in the order of their stages

  bool operator==(const Team&) const = default;
};

// Layers and experts in proportion to speed, as far as `limits` allow; empty if they do not fit.
// There must be a layer for each owner. The holdings' loads are those that would have all finish
// together, which `deal_experts` then comes as near to as it can.
std::vector<Stage> split_experts(const CostModel& costs, const MemoryModel& memory,
                                 std::span<const Team> teams, std::span<const Space> limits);

}  // namespace shoal::planning
