#include "cli/flags/sampling_flags.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace shoal::cli {

void SamplingFlags::declare(Flags& flags) {
  flags.group("Sampling, where a request does not say (default: what the model's file says)");
  flags.value("--temp,--temperature", "X", temperature_, "Temperature; 0 is greedy");
  flags.add({.names = "--top-k",
             .value_name = "N",
             .help = "Keep the N likeliest tokens; 0 or -1 keeps all",
             .set = [this](const std::string& text) {
               top_k_ = std::max<int64_t>(parse_integer(text, -1, UINT32_MAX), 0);
             }});
  flags.value("--top-p", "X", top_p_, "Keep the likeliest tokens up to this probability");
  flags.value("--min-p", "X", min_p_, "Drop tokens less likely than this share of the best");
  flags.value("--presence-penalty", "X", presence_penalty_, "Taken from recent tokens' logits");
  flags.value("--frequency-penalty", "X", frequency_penalty_, "The same, for each occurrence");
  flags.value("--repeat-penalty", "X", repeat_penalty_, "Divides recent tokens' logits");
  flags.value("--repeat-last-n", "N", penalty_window_, "How many tokens are recent; -1 for all");
  flags.value("-s,--seed", "N", seed_, "The seed; -1 draws one for each request");
}

void SamplingFlags::apply(SamplingParams& params) const {
  params.temperature = temperature_.value_or(params.temperature);
  params.top_k = top_k_.value_or(params.top_k);
  params.top_p = top_p_.value_or(params.top_p);
  params.min_p = min_p_.value_or(params.min_p);
  params.presence_penalty = presence_penalty_.value_or(params.presence_penalty);
  params.frequency_penalty = frequency_penalty_.value_or(params.frequency_penalty);
  params.repeat_penalty = repeat_penalty_.value_or(params.repeat_penalty);
  if (penalty_window_) params.penalty_window = *penalty_window_ < 0 ? UINT32_MAX : *penalty_window_;
  validate(params, /*vocabulary=*/0);
}

void SamplingFlags::add_fields(gateway::Json& fields) const {
  const auto add = [&](const char* name, const auto& value) {
    if (value) fields[name] = *value;
  };
  add("temperature", temperature_);
  add("top_k", top_k_);
  add("top_p", top_p_);
  add("min_p", min_p_);
  add("presence_penalty", presence_penalty_);
  add("frequency_penalty", frequency_penalty_);
  add("repeat_penalty", repeat_penalty_);
  add("repeat_last_n", penalty_window_);
  add("seed", seed());
}

std::optional<uint64_t> SamplingFlags::seed() const {
  // llama.cpp keeps its seed in 32 bits, and prints -1 as the largest of those.
  if (seed_ == -1 || seed_ == UINT32_MAX) return std::nullopt;
  return seed_;
}

}  // namespace shoal::cli
