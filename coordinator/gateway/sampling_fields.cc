#include "coordinator/gateway/sampling_fields.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <random>

#include "coordinator/gateway/api_error.h"
#include "engine/base/error.h"

namespace shoal::gateway {
namespace {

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
  return seed && *seed != -1 ? static_cast<uint64_t>(*seed) : random_bits();
}

}  // namespace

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

uint64_t random_bits() {
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>()(source);
}

}  // namespace shoal::gateway
