#include "coordinator/scheduler/vocabulary_use.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace shoal {
namespace {

// What is expected of an answer is worth about this many of its own tokens.
constexpr double kPriorTokens = 32;
constexpr double kCountFading = 0.995;
// A token that could not be guessed ends a run, which costs about this part of a step.
constexpr double kStepsLostByMiss = 0.5;
// So many tokens are common in any text, and their logits take next to no time.
constexpr uint32_t kLeastGuessedTokens = 4096;

}  // namespace

// An inverse cube puts 84% of the tokens in the first band, and 98% in the first four.
VocabularyUse::VocabularyUse(uint32_t vocabulary)
    : vocabulary_(vocabulary), band_tokens_(ceil_div(vocabulary, kBands)) {
  for (uint32_t band = 0; band < kBands; ++band) {
    counts_.at(band) = kPriorTokens / std::pow(band + 1, 3);
  }
}

void VocabularyUse::observe(Token token) {
  for (double& count : counts_) count *= kCountFading;
  ++counts_.at(token / band_tokens_);
}

uint32_t VocabularyUse::worth_guessing(const DraftCosts& costs) const {
  const double seconds_per_count = kStepsLostByMiss * costs.shallow[0].latency /
                                   std::accumulate(counts_.begin(), counts_.end(), 0.0);
  const double seconds_per_band = costs.guesser(1).logits / kBands;
  uint32_t bands = 1;
  double gain = 0;  // from the bands after those, up to this one
  for (uint32_t band = 1; band < kBands; ++band) {
    gain += counts_.at(band) * seconds_per_count - seconds_per_band;
    if (gain < 0) continue;
    bands = band + 1;
    gain = 0;
  }
  return std::min(std::max(bands * band_tokens_, kLeastGuessedTokens), vocabulary_);
}

GuesserSeconds VocabularyUse::guesser_seconds(const DraftCosts& costs, uint32_t sequences) const {
  GuesserSeconds seconds = costs.guesser(sequences);
  seconds.logits *= static_cast<double>(worth_guessing(costs)) / vocabulary_;
  return seconds;
}

}  // namespace shoal
