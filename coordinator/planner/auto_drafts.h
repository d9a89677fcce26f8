#pragma once

#include <functional>

#include "coordinator/planner/planner.h"

namespace shoal::planning {

// Makes the plan that `options` ask for, or throws an Error.
using PlanMaker = std::function<Plan(const PlanOptions&)>;

// Nobody asked for automatic drafts, so their memory must cost little. They give up the MTP head,
// and then the copies, until the plan serves about as well as one without them. If none fits, the
// error is that plan's.
Plan plan_auto_drafts(const ModelLayout& layout, PlanOptions options, const PlanMaker& make);

}  // namespace shoal::planning
