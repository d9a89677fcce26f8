// The pieces that replies of several APIs are made of.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/gateway/api/json.h"
#include "coordinator/gateway/api/reply.h"

namespace shoal::gateway {

// A server-sent event.
std::string data_event(std::string_view data);
// The same, named for the `type` that it puts first in `fields`.
std::string typed_event(std::string_view type, const Json& fields);

// A call's arguments as an object, which is empty if they are unfinished or beyond the limits.
Json parse_object_or_empty(std::string arguments);

// llama-server's `timings`.
Json timings_of(const Usage& usage);

// A token with its log-probability and its alternatives, as Chat Completions has them.
Json logprob_entry(const Sample& sample, const Tokenizer& tokenizer);

// The reply, with those entries under `key` if there are any samples. They and the tokenizer must
// outlive the result.
LazyText with_logprobs(const Json& reply, const char* key, const std::vector<Sample>& samples,
                       const Tokenizer& tokenizer);

}  // namespace shoal::gateway
