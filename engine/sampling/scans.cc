#include "engine/sampling/scans.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

namespace shoal {
namespace {

constexpr float kBanned = -std::numeric_limits<float>::infinity();

// The greater a logit, the lower its rank. Adding zero makes the two zeros alike.
uint32_t rank_of(float logit) {
  const auto bits = std::bit_cast<uint32_t>(logit + 0.0F);
  return bits >> 31 != 0 ? bits : bits ^ 0x7fffffffU;
}

// A radix sort. It is stable and the tokens begin in order, so ties fall as `likelier` has them.
void sort_all(std::span<const float> logits, std::vector<TokenLogprob>& sorted) {
  constexpr uint32_t kDigitBits = 8;
  constexpr uint32_t kDigits = 1U << kDigitBits;
  sorted.clear();
  for (size_t token = 0; token < logits.size(); ++token) {
    if (logits[token] > kBanned) sorted.push_back({static_cast<Token>(token), logits[token]});
  }
  // The passes go to and fro between two halves, and their even number ends in the first.
  const size_t count = sorted.size();
  sorted.resize(2 * count);
  std::span<TokenLogprob> from = std::span(sorted).first(count);
  std::span<TokenLogprob> to = std::span(sorted).last(count);
  for (uint32_t shift = 0; shift < 32; shift += kDigitBits) {
    const auto digit_of = [&](const TokenLogprob& each) {
      return (rank_of(each.logprob) >> shift) % kDigits;
    };
    std::array<uint32_t, kDigits + 1> places{};
    for (const TokenLogprob& each : from) ++places[digit_of(each) + 1];
    std::partial_sum(places.begin(), places.end(), places.begin());
    for (const TokenLogprob& each : from) to[places[digit_of(each)]++] = each;
    std::swap(from, to);
  }
  sorted.resize(count);
}

// Leaves fewer than twice `count`, with the likeliest among them. Most tokens cost one comparison.
void sort_likeliest(std::span<const float> logits, size_t count, std::vector<TokenLogprob>& best) {
  best.clear();
  float floor = kBanned;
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
}

}  // namespace

bool all_finite(std::span<const float> logits) {
  // Adding one to an exponent of all ones carries into the sign. No branch, so it vectorises.
  uint32_t carries = 0;
  for (const float logit : logits)
    carries |= (std::bit_cast<uint32_t>(logit) & 0x7f800000U) + 0x800000U;
  return carries >> 31 == 0;
}

void find_likeliest(std::span<const float> logits, size_t count, std::vector<TokenLogprob>& best) {
  // Beyond about this many, comparing them takes longer than a few passes over a large vocabulary.
  constexpr size_t kMostCompared = 8192;
  if (count > kMostCompared) {
    sort_all(logits, best);
  } else {
    sort_likeliest(logits, count, best);
  }
  best.resize(std::min(count, best.size()));
}

double sum_of_exponentials(std::span<const float> logits, float largest) {
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - largest);
  return sum;
}

}  // namespace shoal
