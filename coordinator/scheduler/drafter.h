// A sequence's guesses at its next tokens, and the odds that each is right.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "coordinator/scheduler/copier.h"
#include "coordinator/scheduler/odds.h"
#include "coordinator/scheduler/pipeline.h"
#include "coordinator/scheduler/vocabulary_use.h"
#include "engine/base/numbers.h"

namespace shoal {

// Makes one draft out of two sources. The last stage's guesser has read the context too, so its
// guesses come first; a copy that agrees with them goes on where they end. Guesses stand for as
// long as they prove right, and each source learns from its own whether or not a step verified
// them. One thread at a time may call.
class Drafter {
 public:
  // What a token has done to the draft.
  struct Outcome {
    bool guessed = false;
    uint32_t standing = 0;  // of the guesses after it, how many are as they were
  };

  // It starts from the `inherited` odds and adds its trials to them, so they must outlive it.
  Drafter(const Pipeline& pipeline, uint32_t vocabulary, DraftOdds& inherited);
  Drafter(const Drafter&) = delete;
  Drafter& operator=(const Drafter&) = delete;
  ~Drafter();

  // `tokens` are all of the sequence's, of which the last is new. `from_guesser` follow it, if the
  // last stage gave any. The first `in_flight` guesses have been sent, and so are not revised.
  Outcome observe(std::span<const Token> tokens, std::span<const Token> from_guesser,
                  uint32_t in_flight);
  // The same with no new token, when the guesser has gone on since the last one came.
  void add_late_guesses(std::span<const Token> tokens, std::span<const Token> from_guesser,
                        uint32_t in_flight);

  // The first follows the last token.
  std::span<const Token> guesses() const { return guesses_; }
  // Each is the chance that a guess is right if those before it are: for the guesses above, and for
  // up to `most` that would be copied.
  std::span<const double> chances() const { return chances_; }
  std::vector<double> chances_of_copies(uint32_t most) const;
  // The guesser's, in this sequence and in all that share its inherited odds.
  const ChainOdds& own_odds() const { return odds_.guesser; }
  const ChainOdds& shared_odds() const { return inherited_.guesser; }

  uint32_t tokens_since_guesser() const { return odds_.tokens_since_guesser; }
  const VocabularyUse& vocabulary_use() const { return vocabulary_use_; }

 private:
  struct Made {
    Token token;
    uint32_t place;  // in the guesser's chain when it was new
  };

  void judge_sources(std::span<const Token> tokens);
  void adopt(std::span<const Token> from_guesser);
  void revise(std::span<const Token> tokens, uint32_t in_flight);
  double chance_of_copy(uint32_t index) const;

  uint32_t most_guesses_;
  std::optional<Copier> copier_;
  std::vector<Made> made_;  // by the guesser
  DraftOdds odds_;
  DraftOdds& inherited_;
  VocabularyUse vocabulary_use_;
  std::vector<Token> guesses_;
  std::vector<double> chances_;
};

}  // namespace shoal
