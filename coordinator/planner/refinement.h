#pragma once

#include <functional>
#include <span>
#include <vector>

#include "coordinator/planner/plan.h"

namespace shoal::planning {

// Infinite for stages that do not fit.
using SecondsOf = std::function<double(std::span<const Stage>)>;

// Moves layers between neighbouring stages, and experts between owners and hosts, for as long as
// that saves time. Its effort is bounded, so small clusters gain the most, as they also need to.
std::vector<Stage> refine(std::vector<Stage> stages, uint32_t experts, const SecondsOf& seconds_of);

}  // namespace shoal::planning
