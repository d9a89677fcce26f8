// A plan's basis, as the bytes that workers keep for the next coordinator.
#pragma once

#include <optional>
#include <string>

#include "coordinator/director/placement.h"

namespace shoal::cluster {

std::string encode_basis(const Placement& placement);

// Nothing if the bytes are no basis. Its figures are for the planner to check.
std::optional<PlanBasis> decode_basis(const std::string& bytes);

}  // namespace shoal::cluster
