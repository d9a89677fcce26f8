// What the answer to one segment does to its sequence: its new tokens, and the events that say so.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "coordinator/scheduler/generation.h"
#include "coordinator/scheduler/sequence.h"
#include "coordinator/scheduler/step.h"

namespace shoal {

struct RequestEvent {
  RequestId request = 0;
  GenerationEvent event;
};

// A view of one segment's part of an answered step.
struct SegmentAnswer {
  uint32_t end = 0;           // of the segment's tokens
  std::span<RowResult> rows;  // for the last of those
  std::string_view spoiled;   // if a stage made a NaN in it, what to say of that
};

// Whether no stage or row reports an error, and all its tokens are in the vocabulary.
bool is_sound(const SegmentAnswer& answer, uint32_t vocabulary);

// Gives a running sequence the tokens that were drawn, as far as its guesses were right, and moves
// their samples to `events`. If the sequence ends or fails, its last event is returned instead of
// added, for the caller to finish it with.
std::optional<GenerationEvent> read_answer(Sequence& sequence, const SegmentAnswer& answer,
                                           uint32_t vocabulary, std::vector<RequestEvent>& events);

}  // namespace shoal
