#include "coordinator/gateway/api/spelling.h"

#include <nlohmann/json.hpp>

namespace shoal::gateway {
namespace {

Json token_entry(TokenLogprob entry, const Tokenizer& tokenizer) {
  const std::string_view bytes = tokenizer.bytes(entry.token);
  // Braces would make an array of each field first, and a token may have a hundred of these.
  Json::object_t fields;
  fields.reserve(5);
  fields.emplace_back("id", entry.token);
  fields.emplace_back("token", utf8::repair(bytes));
  fields.emplace_back("logprob", entry.logprob);
  fields.emplace_back("bytes", std::vector<uint8_t>(bytes.begin(), bytes.end()));
  return fields;
}

}  // namespace

// Not by `concat`, whose stream would cut the text short if it failed to allocate.
std::string data_event(std::string_view data) { return "data: " + std::string(data) + "\n\n"; }

std::string typed_event(std::string_view type, const Json& fields) {
  Json data = {{"type", type}};
  data.update(fields);
  return "event: " + std::string(type) + "\n" + data_event(serialize(data));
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

LazyText with_logprobs(const Json& reply, const char* key, const std::vector<Sample>& samples,
                       const Tokenizer& tokenizer) {
  if (samples.empty()) return LazyText(serialize(reply));
  LazyText text(open_at(reply, key));
  text.add_array(samples.size(), [&samples, &tokenizer](size_t index) {
    return logprob_entry(samples[index], tokenizer);
  });
  text.add("}");
  return text;
}

Json logprob_entry(const Sample& sample, const Tokenizer& tokenizer) {
  Json entry = token_entry({sample.token, sample.logprob}, tokenizer);
  Json& top = entry["top_logprobs"] = Json::array();
  for (const TokenLogprob& other : sample.top) top.push_back(token_entry(other, tokenizer));
  return entry;
}

}  // namespace shoal::gateway
