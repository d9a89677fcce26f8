// Passes over a row of logits.
#pragma once

#include <span>
#include <vector>

#include "engine/sampling/sampler.h"

namespace shoal {

// Ties go to the lower token, so that the order never depends on the sorting algorithm.
inline bool likelier(const TokenLogprob& a, const TokenLogprob& b) {
  return a.logprob != b.logprob ? a.logprob > b.logprob : a.token < b.token;
}

bool all_finite(std::span<const float> logits);

// The `count` likeliest tokens that are not banned, in order, each with its logit.
void find_likeliest(std::span<const float> logits, size_t count, std::vector<TokenLogprob>& best);

// Of each logit less `largest`.
double sum_of_exponentials(std::span<const float> logits, float largest);

}  // namespace shoal
