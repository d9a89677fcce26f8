#pragma once

#include <functional>

#include "coordinator/gateway/answering.h"
#include "coordinator/gateway/api/summary_request.h"

namespace shoal::gateway {

// Submits the request's texts, and answers through the exchange once all have their rows. If that
// is interrupted, the rest are cancelled. `refuse` answers with an error. Call it on the server's
// thread.
void start_summaries(Answering answering, SummaryRequest request,
                     std::function<void(const ApiError&)> refuse);

}  // namespace shoal::gateway
