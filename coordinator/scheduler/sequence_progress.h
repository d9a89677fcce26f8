#pragma once

#include <cstdint>

#include "engine/base/numbers.h"

namespace shoal {

// How far a sequence has come through the workers in this epoch, and which of its segments in
// flight still count. A step cannot be called back, so a segment that is no longer wanted is
// abandoned instead, and its answer is ignored when it comes.
class SequenceProgress {
 public:
  // The tokens that the workers have been given, guesses included.
  uint32_t sent() const { return sent_; }
  // Those of them that the slot can no longer undo.
  uint32_t settled() const { return settled_; }
  // Those of them whose answers are awaited.
  Range in_flight() const { return {answered_, sent_}; }
  // The last step that it had a segment in; zero if none.
  uint64_t last_step() const { return last_step_; }
  // Whether its segment in this step, which is in flight, still counts.
  bool awaits(uint64_t step) const { return step > last_abandoned_step_; }

  void note_sent(uint64_t step, uint32_t end, uint32_t settled) {
    last_step_ = step;
    sent_ = end;
    settled_ = settled;
  }
  void note_answered(uint32_t end) { answered_ = end; }

  // Abandons its segments in flight. The next one begins at `position`, which is not before the
  // settled tokens' end.
  void rewind(uint32_t position) {
    last_abandoned_step_ = last_step_;
    answered_ = sent_ = position;
  }
  // The same for a slot that holds the state after exactly `position` tokens.
  void restart(uint32_t position) {
    rewind(position);
    settled_ = position;
  }

 private:
  uint32_t sent_ = 0;
  uint32_t settled_ = 0;
  uint32_t answered_ = 0;
  uint64_t last_step_ = 0;
  uint64_t last_abandoned_step_ = 0;
};

}  // namespace shoal
