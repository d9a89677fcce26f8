#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

namespace shoal {

// How often each class of guess has lately been right. Evidence fades with every token, so a class
// that is seldom tried is judged by its last few trials.
class Odds {
 public:
  static constexpr uint32_t kClasses = 7;
  using Chances = std::array<double, kClasses>;

  // A trial of one class counts for `kinship` of a trial of each other class.
  Odds(const Chances& prior, double kinship) : chances_(prior), kinship_(kinship) {
    trials_.fill(kLeastTrials);
  }

  // The last class stands for all beyond it.
  double of(uint32_t which) const { return chances_.at(std::min(which, kClasses - 1)); }
  std::vector<double> first(uint32_t classes) const {
    std::vector<double> chances;
    for (uint32_t which = 0; which < classes; ++which) chances.push_back(of(which));
    return chances;
  }
  // The same chances, open to new evidence.
  Odds as_prior() const { return {chances_, kinship_}; }

  void record(uint32_t which, bool right) {
    for (uint32_t each = 0; each < kClasses; ++each) {
      const double weight = each == std::min(which, kClasses - 1) ? 1 : kinship_;
      trials_.at(each) += weight;
      chances_.at(each) += ((right ? 1 : 0) - chances_.at(each)) * weight / trials_.at(each);
    }
  }

  // Once for each token of the sequences that add their trials. It remembers as far back in each,
  // however many they are.
  void fade(uint32_t sequences) {
    const double kept = 1 - kForgotten / sequences;
    for (double& count : trials_) count = std::max(kLeastTrials, count * kept);
  }

 private:
  static constexpr double kLeastTrials = 5;
  static constexpr double kForgotten = 0.015;

  Chances chances_;
  double kinship_;
  Chances trials_{};  // that each chance is worth
};

// For both sources of guesses.
struct DraftOdds {
  // By the match's length: 1, 2 to 3, 4 to 7 tokens, and so on.
  Odds copies{{0.1, 0.3, 0.55, 0.8, 0.9, 0.95, 0.97}, 0};
  // By the guess's place in the chain when it was made. Where the early places do well, the later
  // ones come to look good enough to be tried.
  Odds guesser{{0.85, 0.75, 0.7, 0.7, 0.7, 0.7, 0.7}, 0.1};
  uint32_t tokens_since_guesser = 0;  // last gave a guess
  uint32_t sequences = 0;             // that add their trials to these
};

}  // namespace shoal
