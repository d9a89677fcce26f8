#pragma once

#include <span>

#include "engine/ops/parameters.h"

namespace shoal::cpu {

// Routes one row. `bias` may be null, and `chosen` has room for `routing.used`.
void choose_experts(std::span<const float> logits, const Routing& routing, const float* bias,
                    std::span<ExpertChoice> chosen);

}  // namespace shoal::cpu
