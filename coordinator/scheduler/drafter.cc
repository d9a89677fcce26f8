#include "coordinator/scheduler/drafter.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>
#include <vector>

namespace shoal {
namespace {

// How often each class of guess has lately been right. Old evidence fades into the prior, so that
// a class that has stopped being tried is tried again now and then.
class Odds {
 public:
  static constexpr uint32_t kClasses = 7;
  using Chances = std::array<double, kClasses>;

  explicit Odds(const Chances& prior) : prior_(prior) {}

  double of(uint32_t which) const {
    which = std::min(which, kClasses - 1);
    return (right_[which] + kPriorTrials * prior_[which]) / (trials_[which] + kPriorTrials);
  }

  void record(uint32_t which, bool right) {
    which = std::min(which, kClasses - 1);
    right_[which] += right ? 1 : 0;
    trials_[which] += 1;
  }

  // Once for each token.
  void fade() {
    for (double& count : right_) count *= kFading;
    for (double& count : trials_) count *= kFading;
  }

 private:
  static constexpr double kPriorTrials = 3;
  static constexpr double kFading = 0.995;

  Chances prior_;
  Chances right_{};
  Chances trials_{};
};

// Guesses that the sequence goes on as it did after the longest earlier match of its last tokens.
class NgramDrafter final : public Drafter {
 public:
  explicit NgramDrafter(uint32_t least_match) : least_match_(least_match) {}

  bool observe(std::span<const Token> tokens) override {
    const bool right = matched_ != 0 && tokens.back() == tokens[tokens.size() - 1 - distance_];
    odds_.fade();
    if (matched_ != 0) odds_.record(class_of(matched_), right);
    index(tokens);
    if (right) {
      ++matched_;
    } else {
      search(tokens);
    }
    return right;
  }

  uint32_t guesses() const override { return matched_ != 0 ? UINT32_MAX : 0; }

  // A copy that catches up with itself repeats.
  Token guess(std::span<const Token> tokens, uint32_t index) const override {
    return tokens[tokens.size() - distance_ + index % distance_];
  }

  double chance(uint32_t index) const override { return odds_.of(class_of(matched_ + index)); }

 private:
  static constexpr uint32_t kLongestMatch = 64;
  static constexpr uint32_t kMostCandidates = 64;

  // A longer match is likelier to go on.
  static uint32_t class_of(uint32_t matched) { return std::bit_width(matched) - 1; }

  void index(std::span<const Token> tokens) {
    if (latest_.size() < tokens.size()) {
      latest_.assign(std::bit_ceil(2 * tokens.size()), 0);
      earlier_.clear();
    }
    for (size_t end = earlier_.size(); end <= tokens.size(); ++end) {
      earlier_.push_back(0);
      if (end < least_match_) continue;
      uint64_t hash = 0;
      for (const Token token : tokens.subspan(end - least_match_, least_match_)) {
        hash = (hash + token) * 0x9e3779b97f4a7c15;
      }
      earlier_[end] =
          std::exchange(latest_[(hash >> 32) & (latest_.size() - 1)], static_cast<uint32_t>(end));
    }
  }

  // Of equal matches it takes the latest.
  void search(std::span<const Token> tokens) {
    const auto size = static_cast<uint32_t>(tokens.size());
    matched_ = 0;
    uint32_t end = earlier_[size];
    for (uint32_t tries = 0; end != 0 && tries < kMostCandidates; ++tries, end = earlier_[end]) {
      const uint32_t most = std::min(end, std::max(kLongestMatch, least_match_));
      uint32_t length = 0;
      while (length < most && tokens[end - 1 - length] == tokens[size - 1 - length]) ++length;
      if (length < least_match_ || length <= matched_) continue;
      matched_ = length;
      distance_ = size - end;
    }
  }

  uint32_t least_match_;
  // Chains of the places where n-grams of one hash end, latest first; zero ends a chain.
  std::vector<uint32_t> latest_;   // by hash
  std::vector<uint32_t> earlier_;  // by place
  uint32_t matched_ = 0;           // the match's length, or zero if there is none
  uint32_t distance_ = 0;          // back to it
  Odds odds_{{0.1, 0.3, 0.55, 0.8, 0.9, 0.95, 0.97}};
};

// The last stage makes the guesses.
class HeadDrafter final : public Drafter {
 public:
  bool observe(std::span<const Token> tokens) override {
    odds_.fade();
    if (guesses() == 0) return false;
    const bool right = made_[used_] == tokens.back();
    odds_.record(used_++, right);
    if (!right) adopt({});
    return right;
  }

  void adopt(std::span<const Token> guesses) override {
    made_.assign(guesses.begin(), guesses.end());
    used_ = 0;
  }

  uint32_t guesses() const override { return static_cast<uint32_t>(made_.size()) - used_; }
  Token guess(std::span<const Token> /*tokens*/, uint32_t index) const override {
    return made_[used_ + index];
  }
  double chance(uint32_t index) const override { return odds_.of(index); }

 private:
  std::vector<Token> made_;
  uint32_t used_ = 0;
  Odds odds_{{0.85, 0.75, 0.7, 0.7, 0.7, 0.7, 0.7}};
};

}  // namespace

std::unique_ptr<Drafter> make_drafter(const Pipeline& pipeline) {
  if (pipeline.capacity.draft_tokens == 0) return nullptr;
  if (pipeline.capacity.mtp) return std::make_unique<HeadDrafter>();
  return std::make_unique<NgramDrafter>(pipeline.draft_rules.least_match);
}

}  // namespace shoal
