// Guessing a sequence's next tokens, and the odds that each guess is right.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "coordinator/scheduler/pipeline.h"
#include "engine/base/numbers.h"

namespace shoal {

// For one sequence. Its guesses stand for as long as they prove right, and it learns from each one
// whether or not a step verified it. `tokens` are always all of the sequence's so far.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // The sequence has a new last token. Returns whether that was guessed.
  virtual bool observe(std::span<const Token> tokens) = 0;
  // The MTP head's guesses at what follows the last token.
  virtual void adopt(std::span<const Token> /*guesses*/) {}

  virtual uint32_t guesses() const = 0;
  // Index zero follows the last token.
  virtual Token guess(std::span<const Token> tokens, uint32_t index) const = 0;
  // That this guess is right if those before it are. It need not have been made yet.
  virtual double chance(uint32_t index) const = 0;
};

// Null if the pipeline does not speculate.
std::unique_ptr<Drafter> make_drafter(const Pipeline& pipeline);

}  // namespace shoal
