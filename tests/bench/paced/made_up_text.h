#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "engine/ops/batch.h"

namespace shoal::paced {

// What a model that computes nothing says, and what its MTP head guesses. A sequence's text follows
// from its first token alone. Its tokens are independent, so it offers n-grams nothing to copy, and
// most have low ids, as in English. One thread at a time may call.
class MadeUpText {
 public:
  // `hit_rates` are the chances of a chain's first guess, its second and so on. The last holds for
  // all that follow.
  MadeUpText(uint32_t vocabulary, std::vector<double> hit_rates);

  uint32_t vocabulary() const { return vocabulary_; }

  // Must see every batch.
  void note_beginnings(const Batch& batch);

  // These give a token for each of the batch's outputs.
  std::vector<Token> next_tokens(const Batch& batch);
  // Only the first `candidates` tokens of the vocabulary can be guessed.
  std::vector<Token> guesses(const Batch& batch, uint32_t candidates);
  // For the head's batch of one row, when it guesses ahead: the model's own token in that row's
  // place, and then the guess.
  std::vector<Token> token_and_guess(const Batch& batch);

 private:
  struct Sequence {
    Token first = 0;
    uint32_t last_true_row = 0;  // the position of the last state that the head can start from
  };

  Token token_at(const Sequence& sequence, uint32_t position) const;

  uint32_t vocabulary_;
  std::vector<double> hit_rates_;
  std::map<uint32_t, Sequence> by_slot_;
};

}  // namespace shoal::paced
