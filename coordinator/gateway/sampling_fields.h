#pragma once

#include "coordinator/gateway/json.h"
#include "coordinator/gateway/served_model.h"
#include "coordinator/scheduler/generation.h"

namespace shoal::gateway {

// Sets `request.sampling` and `request.end_tokens` from the fields that all APIs share, over the
// model's defaults. Throws an ApiError that names a field.
void read_sampling(const Fields& fields, const ServedModel& model, GenerationRequest& request);

// From the system's source, so no two servers or requests draw alike.
uint64_t random_bits();

}  // namespace shoal::gateway
