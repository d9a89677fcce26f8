#pragma once

#include <array>
#include <cstdint>

#include "coordinator/scheduler/draft_costs.h"
#include "engine/base/numbers.h"

namespace shoal {

// Where in the vocabulary an answer's tokens have lately been. A tokenizer numbers the common
// tokens of its main languages first, so a guesser can mostly do with the first rows of the output
// matrix. How many is learned from each answer, since one in another script may need them all.
class VocabularyUse {
 public:
  // As for an answer in one of those main languages.
  explicit VocabularyUse(uint32_t vocabulary);

  void observe(Token token);

  // How many of the first tokens are worth a guess's logits.
  uint32_t worth_guessing(const DraftCosts& costs) const;
  // What a guess from those takes, for so many sequences at once.
  GuesserSeconds guesser_seconds(const DraftCosts& costs, uint32_t sequences) const;

 private:
  static constexpr uint32_t kBands = 16;

  uint32_t vocabulary_;
  uint32_t band_tokens_;
  std::array<double, kBands> counts_{};
};

}  // namespace shoal
