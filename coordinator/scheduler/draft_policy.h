// Which guesses ride with a stream. A row's draw depends only on the logits, the seed and the
// position, so a guess that equals the draw before it leaves the answer just as it would have been.
#pragma once

#include <cstdint>
#include <vector>

#include "coordinator/scheduler/pipeline.h"
#include "coordinator/scheduler/sequence.h"

namespace shoal {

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
  // How many guesses the MTP head should make after a segment that ends at `end`.
  uint32_t head_guesses(const Sequence& sequence, uint32_t end) const;
  // The guesses that a constrained sequence should have masks made for.
  std::vector<Token> guesses_to_mask(const Sequence& sequence) const;

 private:
  uint32_t usable_guesses(const Sequence& sequence) const;
  uint32_t piece_guesses(const Sequence& sequence, uint32_t first) const;
  uint32_t guesses_that_pay(const Sequence& sequence, uint32_t first, uint32_t most,
                            double making_cost) const;

  Pipeline pipeline_;
  uint32_t streams_per_step_ = 1;
  uint32_t pieces_ = 1;  // that a draft goes in
};

}  // namespace shoal
