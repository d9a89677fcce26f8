#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/base/numbers.h"

namespace shoal {

// Guesses that a sequence goes on as it did after the longest earlier match of its last tokens.
// Owns an index of their n-grams. `tokens` are always all of the sequence's so far.
class Copier {
 public:
  explicit Copier(uint32_t least_match) : least_match_(least_match) {}

  // The sequence has a new last token. Returns whether the copy had it.
  bool observe(std::span<const Token> tokens);

  // The match's length; zero if there is none.
  uint32_t matched() const { return matched_; }
  // If there is one. Index zero follows the last token. A copy that catches up with itself repeats.
  Token guess(std::span<const Token> tokens, uint32_t index) const {
    return tokens[tokens.size() - distance_ + index % distance_];
  }

 private:
  void index(std::span<const Token> tokens);
  void search(std::span<const Token> tokens);

  uint32_t least_match_;
  // Chains of the places where n-grams of one hash end, latest first; zero ends a chain.
  std::vector<uint32_t> latest_;   // by hash
  std::vector<uint32_t> earlier_;  // by place
  uint32_t matched_ = 0;
  uint32_t distance_ = 0;  // back to the match
};

}  // namespace shoal
