#include "coordinator/gateway/spelling.h"

#include <nlohmann/json.hpp>

#include "engine/base/error.h"

namespace shoal::gateway {
namespace {

Json token_entry(TokenLogprob entry, const Tokenizer& tokenizer) {
  const std::string_view bytes = tokenizer.bytes(entry.token);
  return {{"id", entry.token},
          {"token", utf8::repair(bytes)},
          {"logprob", entry.logprob},
          {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
}

}  // namespace

std::string data_event(std::string_view data) { return concat("data: ", data, "\n\n"); }

std::string typed_event(std::string_view type, const Json& fields) {
  Json data = {{"type", type}};
  data.update(fields);
  return concat("event: ", type, "\n", data_event(serialize(data)));
}

Json parse_object_or_empty(std::string arguments) {
  try {
    return parse_body(std::move(arguments));
  } catch (const ApiError&) {
    return Json::object();
  }
}

Json timings_of(const Usage& usage) {
  const auto ratio = [](double amount, double per) { return per > 0 ? amount / per : 0; };
  return {{"cache_n", usage.cached_tokens},
          {"prompt_n", usage.computed_tokens()},
          {"prompt_ms", 1000 * usage.prompt_seconds},
          {"prompt_per_token_ms", ratio(1000 * usage.prompt_seconds, usage.computed_tokens())},
          {"prompt_per_second", ratio(usage.computed_tokens(), usage.prompt_seconds)},
          {"predicted_n", usage.generated_tokens},
          {"predicted_ms", 1000 * usage.generation_seconds},
          {"predicted_per_token_ms", ratio(1000 * usage.generation_seconds, usage.decode_steps())},
          {"predicted_per_second", ratio(usage.decode_steps(), usage.generation_seconds)},
          {"draft_n", usage.draft_tokens},
          {"draft_n_accepted", usage.accepted_draft_tokens}};
}

Json logprob_entries(const std::vector<Sample>& samples, const Tokenizer& tokenizer) {
  Json entries = Json::array();
  for (const Sample& sample : samples) {
    Json top = Json::array();
    for (const TokenLogprob& other : sample.top) top.push_back(token_entry(other, tokenizer));
    entries.push_back(token_entry({sample.token, sample.logprob}, tokenizer));
    entries.back()["top_logprobs"] = std::move(top);
  }
  return entries;
}

}  // namespace shoal::gateway
