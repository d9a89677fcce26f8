#pragma once

#include "coordinator/gateway/api/json.h"
#include "coordinator/gateway/api/served_model.h"
#include "coordinator/scheduler/generation.h"

namespace shoal::gateway {

// Sets how tokens are drawn, over the model's defaults, and which of them end the reply. Throws an
// ApiError that names the field at fault.
void read_sampling(const Fields& fields, const ServedModel& model, const MemoryMeter& meter,
                   GenerationRequest& request);

}  // namespace shoal::gateway
