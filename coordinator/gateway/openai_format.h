// Replies as OpenAI's Chat Completions and Completions spell them, with llama-server's additions.
#pragma once

#include <cstdint>
#include <memory>

#include "coordinator/gateway/reply.h"
#include "coordinator/gateway/served_model.h"

namespace shoal::gateway {

enum class OpenAiApi : uint8_t { kChat, kCompletion };

// `model` must outlive the result. `include_usage` adds a last chunk to a stream.
std::unique_ptr<ReplyFormat> make_openai_format(OpenAiApi api, const ServedModel& model,
                                                bool include_usage);

}  // namespace shoal::gateway
