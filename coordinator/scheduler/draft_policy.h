// Which guesses ride with a stream. A row's draw depends only on the logits, the seed and the
// position, so a guess that equals the draw before it leaves the answer just as it would have been.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "coordinator/scheduler/draft_shape.h"
#include "coordinator/scheduler/pipeline.h"
#include "coordinator/scheduler/sequence.h"

namespace shoal {

// What a segment asks of the last stage's guesser.
struct GuessOrder {
  uint32_t guesses = 0;
  uint32_t vocabulary = 0;         // they need come from only the first so many tokens
  std::optional<uint32_t> urgent;  // of those that begin a run, how many its first piece takes
  bool ahead = false;              // as a Batch's `guesses_ahead`
};

// Decides how many of a sequence's guesses are worth their time, in a pipeline that so many streams
// share. For a sequence with no drafter, that is none. Immutable, so any thread may call.
class DraftPolicy {
 public:
  DraftPolicy() = default;
  DraftPolicy(const Pipeline& pipeline, uint32_t streams);

  // How many guesses should follow a stream's next row in its segment.
  uint32_t guesses_to_send(const Sequence& sequence) const;
  // Whether an idle stage should begin on the next piece of a draft, before the answer to the last.
  bool should_run_ahead(const Sequence& sequence) const;
  // For its next segment, which ends at `end`.
  GuessOrder guess_order(const Sequence& sequence, uint32_t end) const;
  // The guesses that a constrained sequence should have masks made for.
  std::vector<Token> guesses_to_mask(const Sequence& sequence) const;

 private:
  DraftShape shape_for_guesser(const Sequence& sequence) const;
  DraftShape shape_to_send(const Sequence& sequence) const;
  DraftSetting setting_of(const Sequence& sequence, std::span<const double> chances) const;
  uint32_t usable_guesses(const Sequence& sequence) const;

  Pipeline pipeline_;
  uint32_t streams_ = 1;
};

}  // namespace shoal
