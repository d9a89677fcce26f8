#include "coordinator/gateway/common_fields.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "coordinator/gateway/api_error.h"
#include "coordinator/gateway/spelling.h"
#include "engine/base/error.h"
#include "engine/base/random_id.h"

namespace shoal::gateway {
namespace {

constexpr size_t kMaxStopStrings = 256;
constexpr size_t kMaxStopBytes = 65'536;
constexpr int64_t kMaxTopLogprobs = 100;
constexpr size_t kMaxCopiedTokens = 1'000'000;

constexpr std::pair<const char*, float SamplingParams::*> kRealFields[] = {
    {"temperature", &SamplingParams::temperature},
    {"top_p", &SamplingParams::top_p},
    {"min_p", &SamplingParams::min_p},
    {"presence_penalty", &SamplingParams::presence_penalty},
    {"frequency_penalty", &SamplingParams::frequency_penalty},
    {"repetition_penalty", &SamplingParams::repeat_penalty},
    {"repeat_penalty", &SamplingParams::repeat_penalty},
};

// llama-server's other samplers, with the values that turn them off.
constexpr std::pair<const char*, double> kAbsentSamplers[] = {
    {"mirostat", 0},        {"typical_p", 1},      {"dry_multiplier", 0},
    {"xtc_probability", 0}, {"dynatemp_range", 0},
};

// OpenAI's {"ID": BIAS}, or llama-server's [[ID, BIAS]]. A bias of false bans the token.
std::vector<LogitBias> read_logit_bias(const Fields& fields, uint32_t vocabulary) {
  const Json* entries = fields.find("logit_bias");
  if (entries == nullptr) return {};
  const auto require = [&](bool holds) {
    if (!holds) fields.expected("logit_bias", R"(a map from token ids to numbers, as {"15": -2})");
  };
  require(entries->is_structured());
  // They travel with every step, so millions of repeats would slow every other request.
  if (entries->size() > vocabulary) {
    fields.refuse("logit_bias", concat("has more entries than the ", vocabulary, " tokens"));
  }

  std::vector<LogitBias> biases;
  for (const auto& [key, entry] : entries->items()) {
    const bool is_pair = entries->is_array();
    require(!is_pair || (entry.is_array() && entry.size() == 2));
    const std::string id = is_pair ? serialize(entry[0]) : key;
    const Json& amount = is_pair ? entry[1] : entry;
    Token token = 0;
    const auto [end, error] = std::from_chars(id.data(), id.data() + id.size(), token);
    require(error == std::errc() && end == id.data() + id.size());
    require(amount.is_number() || amount == false);
    biases.push_back({token, amount.is_number() ? amount.get<float>() : -INFINITY});
  }
  return biases;
}

uint64_t read_seed(const Fields& fields, const ServedModel& model) {
  const Json* given = fields.find("seed");
  if (given != nullptr && given->is_number_unsigned()) return given->get<uint64_t>();
  const auto seed = fields.integer("seed", INT64_MIN, INT64_MAX);
  if (!seed && model.seed) return *model.seed;
  return seed && *seed != -1 ? static_cast<uint64_t>(*seed) : random_id();
}

void read_sampling(const Fields& fields, const ServedModel& model, GenerationRequest& request) {
  SamplingParams& params = request.sampling = model.sampling;
  // The sampler knows the ranges. Asking after each field tells which one is at fault.
  const auto check = [&](const char* name) {
    try {
      validate(params, model.tokenizer.size());
    } catch (const Error& error) {
      throw ApiError{.message = error.what(), .param = name, .code = "invalid_value"};
    }
  };

  for (const auto& [name, member] : kRealFields) {
    if (const auto value = fields.real(name)) params.*member = static_cast<float>(*value);
    check(name);
  }
  // For both, -1 stands for no limit.
  if (const auto top_k = fields.integer("top_k", -1, INT32_MAX)) {
    params.top_k = static_cast<uint32_t>(std::max<int64_t>(*top_k, 0));
  }
  if (const auto window = fields.integer("repeat_last_n", -1, INT32_MAX)) {
    params.penalty_window = static_cast<uint32_t>(*window);
  }
  params.seed = read_seed(fields, model);
  params.logit_bias = read_logit_bias(fields, model.tokenizer.size());
  check("logit_bias");

  for (const auto& [name, off] : kAbsentSamplers) {
    if (fields.real(name).value_or(off) == off) continue;
    fields.refuse(name, "names a sampler that Shoal does not have", "unsupported_value");
  }

  const bool ignore_eos = fields.boolean("ignore_eos").value_or(false);
  for (const Token token : model.tokenizer.end_tokens()) {
    if (ignore_eos) {
      params.logit_bias.push_back({token, -INFINITY});
    } else {
      request.end_tokens.push_back(token);
    }
  }
}

uint32_t read_max_tokens(const Fields& fields, const ServedModel& model) {
  for (const char* name :
       {"max_completion_tokens", "max_output_tokens", "max_tokens", "n_predict"}) {
    const auto most = fields.integer(name, -1, INT64_MAX);
    if (most == 0) fields.expected(name, "at least 1, or -1 for no limit");
    if (most > 0) return static_cast<uint32_t>(std::min<int64_t>(*most, UINT32_MAX));
  }
  return model.max_tokens;
}

std::vector<std::string> read_stop(const Fields& fields) {
  const char* name = fields.find("stop_sequences") != nullptr ? "stop_sequences" : "stop";
  const Json* stop = fields.find(name);
  if (stop == nullptr) return {};
  // Each choice builds a table of nine times their size, on the thread that feeds all streams.
  size_t bytes = 0;
  for (const Json& item : *stop) {
    if (item.is_string()) bytes += item.get_ref<const std::string&>().size();
  }
  if (bytes > kMaxStopBytes) fields.refuse(name, concat("has more than ", kMaxStopBytes, " bytes"));
  if (stop->is_string()) return {stop->get<std::string>()};
  if (!stop->is_array() || stop->size() > kMaxStopStrings ||
      !std::all_of(stop->begin(), stop->end(), [](const Json& item) { return item.is_string(); })) {
    fields.expected(name, concat("a string or an array of up to ", kMaxStopStrings, " strings"));
  }
  return stop->get<std::vector<std::string>>();
}

// Each choice waits in the queue with a copy of the prompt.
void require_few_copies(const ReplyRequest& request) {
  if (request.choices == 1) return;
  if (request.choices * request.generation.prompt.size() <= kMaxCopiedTokens) return;
  Fields(nullptr).refuse(
      "n", concat("times the prompt's length must be at most ", kMaxCopiedTokens, " tokens"));
}

}  // namespace

ReplyRequest read_common_fields(const Fields& fields, const ServedModel& model) {
  refuse_if_given(fields, "grammar", "a GBNF grammar rather than a JSON schema");
  ReplyRequest request;
  read_sampling(fields, model, request.generation);
  request.generation.max_tokens = read_max_tokens(fields, model);
  request.parsing.stop = read_stop(fields);
  request.stream = fields.boolean("stream").value_or(false);
  request.cache_prompt = fields.boolean("cache_prompt").value_or(model.cache_prompt);
  return request;
}

void read_logprobs(const Fields& fields, GenerationRequest& request) {
  const Json* logprobs = fields.find("logprobs");
  const bool is_count = logprobs != nullptr && logprobs->is_number();
  auto count = fields.integer(is_count ? "logprobs" : "top_logprobs", 0, kMaxTopLogprobs);
  request.logprobs = is_count || fields.boolean("logprobs").value_or(false);
  if (count > 0 && !request.logprobs) fields.refuse("top_logprobs", "needs 'logprobs' to be true");
  if (const auto probs = fields.integer("n_probs", 0, kMaxTopLogprobs); probs > 0) {
    request.logprobs = true;
    count = count.value_or(*probs);
  }
  request.top_logprobs = static_cast<uint32_t>(count.value_or(0));
}

void require_room(const ReplyRequest& request, uint32_t context_tokens) {
  const size_t tokens = request.generation.prompt.size();
  if (tokens == 0) {
    throw ApiError{
        .message = "the prompt is empty", .param = request.prompt_field, .code = "invalid_value"};
  }
  if (tokens < context_tokens) return require_few_copies(request);
  // Agents match these words to know that they should compact the conversation. A prompt that
  // just fills the context leaves no room for a reply.
  throw ApiError{.message = concat("prompt is too long: ", tokens, " tokens > ",
                                   std::min<size_t>(context_tokens, tokens - 1),
                                   " maximum; the request exceeds the available context size "
                                   "(context_length_exceeded)"),
                 .param = request.prompt_field,
                 .code = "context_length_exceeded"};
}

void refuse_unsupported(const Fields& fields, const std::string& name, std::string_view what) {
  fields.refuse(name, concat("asks for ", what, ", which Shoal does not support"),
                "unsupported_value");
}

void refuse_if_given(const Fields& fields, const std::string& name, std::string_view what) {
  const Json* value = fields.find(name);
  if (value == nullptr || *value == Json("") || *value == Json(false)) return;
  if (!value->is_array() || !value->empty()) refuse_unsupported(fields, name, what);
}

std::shared_ptr<const Json> parse_template_kwargs(std::string text) {
  try {
    auto kwargs = std::make_shared<const Json>(parse_body(std::move(text)));
    Fields(kwargs.get()).boolean("enable_thinking");
    return kwargs;
  } catch (const ApiError& error) {
    fail(R"(expected a JSON object such as {"enable_thinking": false} ()", error.message, ")");
  }
}

}  // namespace shoal::gateway
