#include "engine/sampling/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "engine/base/error.h"
#include "engine/sampling/scans.h"

namespace shoal {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// SplitMix64's finaliser.
uint64_t scramble(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31);
}

uint64_t mix(uint64_t key, uint64_t index) {
  return scramble(key + (index + 1) * 0x9e3779b97f4a7c15U);
}

// In (0, 1).
double uniform(uint64_t bits) { return (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52; }

void ban_all_but(const TokenMask& allowed, std::span<float> logits) {
  if (allowed.size() > ceil_div<size_t>(logits.size(), 64)) {
    fail("a mask of ", allowed.size() * 64, " tokens is too long for a vocabulary of ",
         logits.size());
  }
  for (size_t first = 0; first < logits.size(); first += 64) {
    const std::span<float> group =
        logits.subspan(first, std::min<size_t>(64, logits.size() - first));
    const uint64_t word = first / 64 < allowed.size() ? allowed[first / 64] : 0;
    if (word == 0) {
      std::ranges::fill(group, -kInfinity);
      continue;
    }
    for (uint64_t banned = ~word; banned != 0; banned &= banned - 1) {
      const auto place = static_cast<size_t>(std::countr_zero(banned));
      if (place < group.size()) group[place] = -kInfinity;
    }
  }
}

// How many of the likeliest it takes to reach `mass`, or zero if all of them fall short.
size_t count_to_reach(std::span<const TokenLogprob> sorted, double mass) {
  double sum = 0;
  for (size_t i = 0; i < sorted.size(); ++i) {
    sum += std::exp(sorted[i].logprob - sorted[0].logprob);
    if (sum >= mass) return i + 1;
  }
  return 0;
}

// Top-k and top-p. Where only top-p cuts, it sorts no more of the vocabulary than it must.
void keep_likeliest(std::span<const float> logits, const SamplingParams& params,
                    std::vector<TokenLogprob>& kept) {
  const bool cuts_by_count = params.top_k != 0 && params.top_k < logits.size();
  if (!cuts_by_count && params.top_p >= 1) {
    kept.clear();
    for (size_t token = 0; token < logits.size(); ++token) {
      if (logits[token] > -kInfinity) kept.push_back({static_cast<Token>(token), logits[token]});
    }
    return;
  }
  size_t count = cuts_by_count ? params.top_k : 256;
  find_likeliest(logits, count, kept);
  if (params.top_p >= 1 || kept.empty()) return;

  double total = 0;
  if (cuts_by_count) {
    for (const TokenLogprob& each : kept) total += std::exp(each.logprob - kept[0].logprob);
  } else {
    total = sum_of_exponentials(logits, kept[0].logprob);
    while (kept.size() == count && count_to_reach(kept, params.top_p * total) == 0) {
      find_likeliest(logits, count *= 16, kept);
    }
  }
  if (const size_t reach = count_to_reach(kept, params.top_p * total)) kept.resize(reach);
}

// Min-p, temperature and the draw, which is Gumbel-max in the form of a race. Each token arrives at
// an exponential time divided by its weight, so the first to arrive has just its own odds. A
// token's time depends on no other token. So two models with like odds mostly draw the same one,
// which is what gets a guess accepted.
Token draw(std::span<const TokenLogprob> candidates, const SampleRequest& request,
           std::span<const Token> names) {
  const TokenLogprob likeliest = *std::ranges::min_element(candidates, likelier);
  if (request.params.temperature == 0) return likeliest.token;
  const float floor = std::log(request.params.min_p);
  const uint64_t key = mix(scramble(request.params.seed), request.position);
  const auto quantile_of = [&](Token token) {
    return uniform(mix(key, static_cast<uint64_t>(names.empty() ? token : names[token])));
  };

  Token winner = likeliest.token;
  double earliest = -std::log1p(-quantile_of(winner));
  for (const auto [token, logit] : candidates) {
    const float relative = logit - likeliest.logprob;
    if (relative < floor) continue;
    // An exponential time is above its quantile, which rules out most tokens with no logarithm.
    const double quantile = quantile_of(token);
    if (quantile >= earliest) continue;
    const double weight = std::exp(relative / request.params.temperature);
    if (quantile >= earliest * weight) continue;
    if (const double arrival = -std::log1p(-quantile) / weight; arrival < earliest) {
      earliest = arrival;
      winner = token;
    }
  }
  return winner;
}

void check_range(const char* name, float value, float least, float most) {
  if (std::isnan(value) || value < least || value > most) {
    fail(name, " must be from ", least, " to ", most, ", not ", value);
  }
}

}  // namespace

SamplingParams default_sampling(const gguf::Metadata& metadata) {
  SamplingParams params;
  // These are only advice, so a value of the wrong type or out of range is passed over.
  const auto adopt = [&]<typename T>(const char* key, T& field, double least, double most) {
    const gguf::Metadata::Value* value = metadata.lookup(concat("general.sampling.", key));
    double number = std::numeric_limits<double>::quiet_NaN();
    if (const auto* real = std::get_if<double>(value)) number = *real;
    if (const auto* whole = std::get_if<int64_t>(value)) number = static_cast<double>(*whole);
    if (number >= least && number <= most) field = static_cast<T>(number);
  };
  adopt("temp", params.temperature, 0, 100);
  adopt("top_k", params.top_k, 0, UINT32_MAX);
  adopt("top_p", params.top_p, 0, 1);
  adopt("min_p", params.min_p, 0, 1);
  adopt("penalty_repeat", params.repeat_penalty, 0.01, 100);
  adopt("penalty_last_n", params.penalty_window, 0, UINT32_MAX);
  return params;
}

void validate(const SamplingParams& params, uint32_t vocabulary) {
  check_range("temperature", params.temperature, 0, 100);
  check_range("top_p", params.top_p, 0, 1);
  check_range("min_p", params.min_p, 0, 1);
  check_range("presence_penalty", params.presence_penalty, -100, 100);
  check_range("frequency_penalty", params.frequency_penalty, -100, 100);
  check_range("repeat_penalty", params.repeat_penalty, 0.01F, 100);
  const std::span<const LogitBias> biases = params.logit_bias.entries();
  if (biases.empty()) return;
  for (const Token token : {biases.front().token, biases.back().token}) {
    if (token < 0 || static_cast<uint32_t>(token) >= vocabulary) {
      fail("logit_bias names token ", token, ", outside the vocabulary of ", vocabulary);
    }
  }
  check_range("logit_bias", params.logit_bias.highest(), -kInfinity, 1e6F);
}

void Sampler::penalize(const SamplingParams& params, std::span<const Token> recent) {
  for (const Token token : recent) {
    if (token < 0 || token >= std::ssize(adjusted_)) {
      fail("token ", token, " is outside the vocabulary");
    }
  }
  occurrences_.resize(std::max(occurrences_.size(), adjusted_.size()));
  for (const Token token : recent) ++occurrences_[token];
  for (const Token token : recent) {
    const uint32_t count = std::exchange(occurrences_[token], 0);
    if (count == 0) continue;
    float& logit = adjusted_[token];
    logit = logit > 0 ? logit / params.repeat_penalty : logit * params.repeat_penalty;
    logit -= static_cast<float>(count) * params.frequency_penalty + params.presence_penalty;
    logit = std::min(logit, std::numeric_limits<float>::max());
  }
}

Sample Sampler::sample(std::span<const float> logits, const SampleRequest& request,
                       std::span<const Token> names) {
  const SamplingParams& params = request.params;
  validate(params, static_cast<uint32_t>(logits.size()));
  if (!all_finite(logits)) fail("the model produced a NaN or an infinity");

  std::span<const float> adjusted = logits;
  if (params.penalizes() || !params.logit_bias.empty() || !request.allowed.empty()) {
    adjusted_.assign(logits.begin(), logits.end());
    if (!request.allowed.empty()) ban_all_but(request.allowed, adjusted_);
    for (const LogitBias& entry : params.logit_bias.entries()) adjusted_[entry.token] += entry.bias;
    penalize(params, request.recent);
    adjusted = adjusted_;
  }
  if (params.temperature == 0) {
    find_likeliest(adjusted, 1, candidates_);
  } else {
    keep_likeliest(adjusted, params, candidates_);
  }
  if (candidates_.empty()) {
    fail("logit_bias bans every token", request.allowed.empty() ? "" : " that the format allows");
  }

  if (request.given && static_cast<size_t>(*request.given) >= logits.size()) {
    fail("the token to score, ", *request.given, ", is outside the vocabulary");
  }

  Sample sample{.token = request.given ? *request.given : draw(candidates_, request, names)};
  if (request.logprobs || request.top_logprobs != 0) {
    find_likeliest(logits, std::max(request.top_logprobs, 1U), sample.top);
    const float largest = sample.top[0].logprob;
    const auto log_sum = static_cast<float>(std::log(sum_of_exponentials(logits, largest)));
    sample.logprob = logits[sample.token] - largest - log_sum;
    if (request.top_logprobs == 0) sample.top.clear();
    for (TokenLogprob& each : sample.top) each.logprob = each.logprob - largest - log_sum;
  }
  if (request.all_logits) sample.logits.assign(logits.begin(), logits.end());
  return sample;
}

}  // namespace shoal
