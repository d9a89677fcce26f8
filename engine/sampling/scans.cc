#include "engine/sampling/scans.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace shoal {

bool all_finite(std::span<const float> logits) {
  // Adding one to an exponent of all ones carries into the sign. No branch, so it vectorises.
  uint32_t carries = 0;
  for (const float logit : logits)
    carries |= (std::bit_cast<uint32_t>(logit) & 0x7f800000U) + 0x800000U;
  return carries >> 31 == 0;
}

// Most tokens cost one comparison.
void find_likeliest(std::span<const float> logits, size_t count, std::vector<TokenLogprob>& best) {
  best.clear();
  float floor = -std::numeric_limits<float>::infinity();
  for (size_t token = 0; token < logits.size(); ++token) {
    if (logits[token] <= floor) continue;
    best.push_back({static_cast<Token>(token), logits[token]});
    if (best.size() == 2 * count) {
      const auto last = best.begin() + static_cast<ptrdiff_t>(count) - 1;
      std::nth_element(best.begin(), last, best.end(), likelier);
      floor = last->logprob;
      best.resize(count);
    }
  }
  std::ranges::sort(best, likelier);
  best.resize(std::min(count, best.size()));
}

double sum_of_exponentials(std::span<const float> logits, float largest) {
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - largest);
  return sum;
}

}  // namespace shoal
