#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace shoal {

// How often each class of guess has lately been right. Evidence fades with every token, so a class
// that is seldom tried is judged by its last few trials.
class Odds {
 public:
  static constexpr uint32_t kClasses = 7;
  using Chances = std::array<double, kClasses>;

  explicit Odds(const Chances& prior) : chances_(prior) { trials_.fill(kLeastTrials); }

  // The last class stands for all beyond it.
  double of(uint32_t which) const { return chances_.at(std::min(which, kClasses - 1)); }
  const Chances& chances() const { return chances_; }

  void record(uint32_t which, bool right) {
    which = std::min(which, kClasses - 1);
    chances_.at(which) += ((right ? 1 : 0) - chances_.at(which)) / ++trials_.at(which);
  }

  // Once for each token.
  void fade() {
    for (double& count : trials_) count = std::max(kLeastTrials, count * kFading);
  }

 private:
  static constexpr double kLeastTrials = 5;
  static constexpr double kFading = 0.985;

  Chances chances_;
  Chances trials_{};  // that each chance is worth
};

// For both sources of guesses.
struct DraftOdds {
  Odds copies{{0.1, 0.3, 0.55, 0.8, 0.9, 0.95, 0.97}};  // by the match: 1, 2 to 3, 4 to 7 tokens...
  Odds guesser{{0.85, 0.75, 0.7, 0.7, 0.7, 0.7, 0.7}};  // by the guess's place when it was made
};

}  // namespace shoal
