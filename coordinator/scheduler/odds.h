#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

namespace shoal {

// How often something has lately been right. Evidence fades with every token, so what is seldom
// tried is judged by its last few trials.
class Chance {
 public:
  explicit Chance(double prior) : value_(prior) {}

  double value() const { return value_; }
  // The same chance, open to new evidence.
  void reopen() { trials_ = kLeastTrials; }
  // Of a trial that is `ease` times as likely to be right as the thing itself.
  void record(bool right, double ease = 1) {
    trials_ += ease;
    value_ = std::min(1.0, value_ + ((right ? 1 : 0) - value_ * ease) / trials_);
  }
  // Once for each token of the sequences that add their trials. It remembers as far back in each,
  // however many they are.
  void fade(uint32_t sequences) {
    trials_ = std::max(kLeastTrials, trials_ * (1 - kForgotten / sequences));
  }

 private:
  static constexpr double kLeastTrials = 5;
  static constexpr double kForgotten = 0.015;

  double value_;
  double trials_ = kLeastTrials;  // that the value is worth
};

// Of a copy from the context, by the length of its match: 1, 2 to 3, 4 to 7 tokens, and so on.
class CopyOdds {
 public:
  double of(uint32_t matched) const { return by_length_.at(class_of(matched)).value(); }
  void record(uint32_t matched, bool right) { by_length_.at(class_of(matched)).record(right); }
  void reopen() { std::ranges::for_each(by_length_, &Chance::reopen); }
  void fade(uint32_t sequences) {
    for (Chance& chance : by_length_) chance.fade(sequences);
  }

 private:
  static constexpr uint32_t kClasses = 7;
  static uint32_t class_of(uint32_t matched) {
    return std::min<uint32_t>(std::bit_width(matched), kClasses) - 1;
  }

  std::array<Chance, kClasses> by_length_ = {Chance(0.1), Chance(0.3),  Chance(0.55), Chance(0.8),
                                             Chance(0.9), Chance(0.95), Chance(0.97)};
};

// Of a guesser's guess, by its place in the chain when it was made. How easy the text is changes
// from line to line, but how much less a later place gets right is the guesser's own trait. So all
// places teach the first place's chance, which soon forgets, and their parts of it are kept for
// long.
class ChainOdds {
 public:
  double of(uint32_t place) const { return std::min(1.0, first_.value() * ease(place)); }
  std::vector<double> first(uint32_t places) const {
    std::vector<double> chances;
    for (uint32_t place = 0; place < places; ++place) chances.push_back(of(place));
    return chances;
  }

  void record(uint32_t place, bool right) {
    const double chance_of_first = first_.value();
    first_.record(right, ease(place));
    if (place == 0) return;
    Later& later = later_.at(index_of(place));
    later.trials += chance_of_first;
    later.ease += ((right ? 1 : 0) - later.ease * chance_of_first) / later.trials;
  }
  void reopen() { first_.reopen(); }
  void fade(uint32_t sequences) {
    first_.fade(sequences);
    // What is forgotten gives way to the prior, so a place that has ceased to pay is tried again.
    const double forgotten = kForgotten / sequences;
    for (uint32_t index = 0; index < kLaterPlaces; ++index) {
      Later& later = later_.at(index);
      later.trials = std::lerp(later.trials, kPriorTrials, forgotten);
      later.ease =
          std::lerp(later.ease, kPrior.at(index).ease, forgotten * kPriorTrials / later.trials);
    }
  }

 private:
  static constexpr uint32_t kLaterPlaces = 6;  // the last stands for all beyond it
  static constexpr double kPriorTrials = 20;
  static constexpr double kForgotten = 0.001;

  struct Later {
    double ease;  // its chance, as a part of the first place's
    double trials;
  };
  static constexpr Later kSecond{0.88, kPriorTrials}, kDeeper{0.82, kPriorTrials};
  static constexpr std::array<Later, kLaterPlaces> kPrior = {kSecond, kDeeper, kDeeper,
                                                             kDeeper, kDeeper, kDeeper};

  static uint32_t index_of(uint32_t place) { return std::min(place, kLaterPlaces) - 1; }
  double ease(uint32_t place) const { return place == 0 ? 1 : later_.at(index_of(place)).ease; }

  Chance first_{0.85};
  std::array<Later, kLaterPlaces> later_ = kPrior;
};

// For both sources of guesses.
struct DraftOdds {
  CopyOdds copies;
  ChainOdds guesser;
  uint32_t tokens_since_guesser = 0;  // last gave a guess
  uint32_t sequences = 0;             // that add their trials to these
};

}  // namespace shoal
