#pragma once

#include "coordinator/gateway/api/json.h"

namespace shoal::gateway {

// Throws an ApiError that names the first field of vLLM's or llama-server's which would change the
// answer, and which Shoal does not obey. A value that turns its feature off passes.
void refuse_absent_features(const Fields& fields);

}  // namespace shoal::gateway
