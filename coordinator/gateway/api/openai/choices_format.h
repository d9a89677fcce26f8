// Replies as OpenAI's Chat Completions and Completions spell them, with llama-server's additions.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "coordinator/gateway/api/reply.h"
#include "coordinator/gateway/api/served_model.h"

namespace shoal::gateway {

struct ChoicesOptions {
  uint32_t choices = 1;
  bool include_usage = false;  // adds a last chunk to a stream
};

// `model` must outlive the result. A choice's text begins with the echo of its prompt.
std::unique_ptr<ReplyFormat> make_chat_format(const ServedModel& model, ChoicesOptions options,
                                              ReasoningPlace place);
std::unique_ptr<ReplyFormat> make_completion_format(const ServedModel& model,
                                                    ChoicesOptions options,
                                                    std::vector<std::string> echoes);

}  // namespace shoal::gateway
