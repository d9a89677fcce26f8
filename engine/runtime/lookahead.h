// What the last stage knows before the coordinator does: the token that a sequence has just drawn,
// and the guesses at what follows it. A draft goes through a pipeline in pieces, so the next piece
// is often at the door by then.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/runtime/shard.h"

namespace shoal {

// One sequence's run of guesses, while a guesser adds to it. Borrows from the step.
struct Chain {
  const Segment* segment;
  const SampleRequest* request;  // that `draw` answered
  Draw* draw;                    // whose drafts are the guesses so far
  uint32_t position;             // of the token that was drawn
  bool begins_run = false;       // that token was not the guess that stood
  bool broken = false;           // the guesser could not draw

  uint32_t guesses() const { return static_cast<uint32_t>(draw->drafts.size()); }
  bool is_complete() const { return broken || guesses() >= segment->drafts; }
  // The one at `position + index`: the drawn token, and then the guesses.
  Token token(uint32_t index) const {
    return index == 0 ? draw->sample.token : draw->drafts[index - 1].token;
  }
  // For the next guess, from the logits of the first `vocabulary` tokens.
  SampleRequest next_request(uint32_t vocabulary) const;
  void add(Draw guess);
};

// Owns a few tokens for each slot. Batches must have been checked. One thread at a time may call.
class Lookahead {
 public:
  explicit Lookahead(uint32_t slots) : slots_(slots) {}

  // Whether all of the step goes on from guesses that have proved wrong.
  bool dooms(const Batch& batch) const;

  // The guess that follows a batch of one row, if it is the only one that stands.
  std::optional<Token> lone_guess_after(const Batch& batch) const;

  // Remembers a step's draws, and returns a chain for each segment that asks for guesses, with
  // those that ask for the most first. Earlier guesses that still stand may be on their way through
  // the stages, so a chain begins with them.
  std::vector<Chain> note_draws(const Batch& batch, std::span<const SampleRequest> requests,
                                std::span<Draw> draws);
  void note_guesses(std::span<const Chain> chains);

 private:
  struct Expected {
    uint32_t position = 0;
    std::vector<Token> tokens;  // from there on: the one that was drawn, and then guesses

    // `token` has been drawn at `at`. The guesses after it stand if it was the first of them.
    // Returns whether it was.
    bool pass(uint32_t at, Token token);
  };

  std::vector<Expected> slots_;
};

}  // namespace shoal
