#pragma once

#include <string>

#include "coordinator/gateway/api/chat_request.h"

namespace shoal::gateway {

// The conversation in the body of a Chat Completions request, which gives up its messages. Throws
// an ApiError.
ChatRequest take_chat(Json& body, const MemoryMeter& meter);

}  // namespace shoal::gateway
