// The fields that all APIs share. Each reader throws an ApiError that names the field at fault.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "coordinator/gateway/api/json.h"
#include "coordinator/gateway/api/reply.h"
#include "coordinator/gateway/api/served_model.h"

namespace shoal::gateway {

// Sampling, the limits, stop strings, `stream` and `cache_prompt`, over the model's defaults.
ReplyRequest read_common_fields(const Fields& fields, const ServedModel& model,
                                const MemoryMeter& meter);

// Chat spells it `logprobs: true, top_logprobs: N`, Completions `logprobs: N`, and llama-server
// also `n_probs: N`.
void read_logprobs(const Fields& fields, GenerationRequest& request);

// Refuses a prompt that is empty, or that leaves no room for a reply.
void require_room(const ReplyRequest& request, uint32_t context_tokens);

// For a field that would change the reply, and so cannot be ignored.
[[noreturn]] void refuse_unsupported(const Fields& fields, const std::string& name,
                                     std::string_view what);
// The same, unless it is absent, false or empty.
void refuse_if_given(const Fields& fields, const std::string& name, std::string_view what);

// For `ChatDefaults`. Throws an Error.
std::shared_ptr<const Json> parse_template_kwargs(std::string text);

}  // namespace shoal::gateway
