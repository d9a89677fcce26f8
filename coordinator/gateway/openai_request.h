// OpenAI's Chat Completions and Completions requests, with llama-server's additions.
#pragma once

#include <string>

#include "coordinator/gateway/reply.h"
#include "coordinator/gateway/served_model.h"

namespace shoal::gateway {

// Both throw an ApiError for a bad request, and take time in proportion to the body. Any thread
// may call.
ReplyRequest read_chat_request(std::string body, const ServedModel& model);
ReplyRequest read_completion_request(std::string body, const ServedModel& model);

}  // namespace shoal::gateway
