#include "coordinator/gateway/api/sampling_fields.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>
#include <system_error>

#include "coordinator/gateway/api/api_error.h"
#include "coordinator/gateway/api/common_fields.h"
#include "coordinator/gateway/api/text_prompts.h"
#include "engine/base/error.h"
#include "engine/base/random_id.h"

namespace shoal::gateway {
namespace {

constexpr size_t kMaxStopTokens = 256;

constexpr std::pair<const char*, float SamplingParams::*> kRealFields[] = {
    {"temperature", &SamplingParams::temperature},
    {"top_p", &SamplingParams::top_p},
    {"min_p", &SamplingParams::min_p},
    {"presence_penalty", &SamplingParams::presence_penalty},
    {"frequency_penalty", &SamplingParams::frequency_penalty},
    {"repetition_penalty", &SamplingParams::repeat_penalty},
    {"repeat_penalty", &SamplingParams::repeat_penalty},
};

// As llama-server names them, in the order in which they apply.
struct Sampler {
  std::string_view name;
  char letter;
  // Returns whether it was on.
  bool (*turn_off)(SamplingParams& params);
};

constexpr Sampler kSamplers[] = {
    {"penalties", 'e',
     [](SamplingParams& params) {
       const bool was_on = params.penalizes();
       params.penalty_window = 0;
       return was_on;
     }},
    {"top_k", 'k', [](SamplingParams& params) { return std::exchange(params.top_k, 0) != 0; }},
    {"top_p", 'p', [](SamplingParams& params) { return std::exchange(params.top_p, 1) != 1; }},
    {"min_p", 'm', [](SamplingParams& params) { return std::exchange(params.min_p, 0) != 0; }},
    {"temperature", 't',
     [](SamplingParams& params) { return std::exchange(params.temperature, 1) != 1; }},
};

// Where a list of names, or a string of letters, has that sampler.
std::optional<size_t> place_among(const Json& samplers, const Sampler& sampler) {
  if (samplers.is_string()) {
    const size_t place = samplers.get_ref<const std::string&>().find(sampler.letter);
    return place == std::string::npos ? std::nullopt : std::optional(place);
  }
  for (size_t place = 0; place < samplers.size(); ++place) {
    if (!samplers[place].is_string()) continue;
    std::string name = samplers[place].get<std::string>();
    std::ranges::replace(name, '-', '_');
    if (name == "temp") name = "temperature";
    if (name == "nucleus") name = "top_p";
    if (name == sampler.name) return place;
  }
  return std::nullopt;
}

// Those that are left out are off. The order matters only among those that are on.
void read_samplers(const Fields& fields, SamplingParams& params) {
  const Json* samplers = fields.find("samplers");
  if (samplers == nullptr) return;
  if (!samplers->is_array() && !samplers->is_string())
    fields.expected("samplers", "an array of names");
  std::optional<size_t> last;
  for (const Sampler& sampler : kSamplers) {
    const std::optional<size_t> place = place_among(*samplers, sampler);
    SamplingParams without = params;
    const bool is_on = sampler.turn_off(without);
    if (!place) params = without;
    if (!place || !is_on) continue;
    if (place < last) refuse_unsupported(fields, "samplers", "another order of the samplers");
    last = place;
  }
}

// A map's key is a token's id if it is a number. Any other text stands for each of its tokens.
std::set<Token> biased_tokens(const Json& subject, bool is_key, const Tokenizer& tokenizer,
                              const MemoryMeter& meter) {
  const std::string text = subject.is_string() ? subject.get<std::string>() : serialize(subject);
  Token token = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), token);
  const bool is_number = end == text.data() + text.size() && !text.empty();
  if (!subject.is_string() || (is_key && is_number)) {
    return is_number && error == std::errc() ? std::set{token} : std::set<Token>();
  }
  const std::vector<Token> tokens = tokenizer.encode(text, meter);
  return {tokens.begin(), tokens.end()};
}

// OpenAI's {"ID": BIAS}, or llama-server's [[ID, BIAS]]. A bias of false bans the token.
std::vector<LogitBias> read_logit_bias(const Fields& fields, const Tokenizer& tokenizer,
                                       const MemoryMeter& meter) {
  const Json* entries = fields.find("logit_bias");
  if (entries == nullptr) return {};
  const auto require = [&](bool holds) {
    if (holds) return;
    fields.expected("logit_bias", R"(a map from token ids or texts to numbers, as {"15": -2})");
  };
  require(entries->is_structured());

  std::vector<LogitBias> biases;
  for (const auto& [key, entry] : entries->items()) {
    const bool is_pair = entries->is_array();
    require(!is_pair || (entry.is_array() && entry.size() == 2));
    const std::set<Token> tokens =
        biased_tokens(is_pair ? entry[0] : Json(key), !is_pair, tokenizer, meter);
    const Json& amount = is_pair ? entry[1] : entry;
    require(!tokens.empty() && (amount.is_number() || amount == false));
    for (const Token token : tokens) {
      biases.push_back({token, amount.is_number() ? amount.get<float>() : -INFINITY});
    }
    // Each is added to every row, so millions of repeats would slow every other request.
    if (biases.size() > tokenizer.size()) {
      fields.refuse("logit_bias",
                    concat("has more entries than the ", tokenizer.size(), " tokens"));
    }
  }
  return biases;
}

std::vector<Token> read_stop_tokens(const Fields& fields, const Tokenizer& tokenizer) {
  const Json* ids = fields.find("stop_token_ids");
  if (ids == nullptr) return {};
  if (!ids->is_array() || ids->size() > kMaxStopTokens) {
    fields.expected("stop_token_ids", concat("an array of up to ", kMaxStopTokens, " token ids"));
  }
  return read_token_ids(fields, "stop_token_ids", *ids, tokenizer);
}

uint64_t read_seed(const Fields& fields, const ServedModel& model) {
  const Json* given = fields.find("seed");
  if (given != nullptr && given->is_number_unsigned()) return given->get<uint64_t>();
  const auto seed = fields.integer("seed", INT64_MIN, INT64_MAX);
  if (!seed && model.seed) return *model.seed;
  return seed && *seed != -1 ? static_cast<uint64_t>(*seed) : random_id();
}

}  // namespace

void read_sampling(const Fields& fields, const ServedModel& model, const MemoryMeter& meter,
                   GenerationRequest& request) {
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
  read_samplers(fields, params);
  params.seed = read_seed(fields, model);
  params.logit_bias = read_logit_bias(fields, model.tokenizer, meter);
  check("logit_bias");

  request.end_tokens = read_stop_tokens(fields, model.tokenizer);
  const bool ignore_eos = fields.boolean("ignore_eos").value_or(false);
  for (const Token token : model.tokenizer.end_tokens()) {
    if (ignore_eos) {
      params.logit_bias.add({token, -INFINITY});
    } else {
      request.end_tokens.push_back(token);
    }
  }
}

}  // namespace shoal::gateway
