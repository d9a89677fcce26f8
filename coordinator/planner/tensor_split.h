#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "coordinator/planner/cost_model.h"
#include "coordinator/planner/memory_model.h"

namespace shoal::planning {

// A portion for each weight, as nearly in proportion to it as the model's axes allow.
// There must be no more weights than tokens.
std::vector<Portion> deal_portions(const ModelLayout& layout, std::span<const double> weights);

// A stage for each team, in order, whose members are partners. Their portions follow their speeds,
// or as nearly as `limits` allow. Empty if nothing fits.
std::vector<Stage> split_tensors(const CostModel& costs, const MemoryModel& memory,
                                 std::span<const std::vector<size_t>> teams,
                                 std::span<const Space> limits);

}  // namespace shoal::planning
