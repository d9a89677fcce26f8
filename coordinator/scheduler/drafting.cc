// Which guesses ride with a stream. A row's draw depends only on the logits, the seed and the
// position, so a guess that equals the draw before it leaves the answer just as it would have been.
#include <algorithm>

#include "coordinator/scheduler/scheduler.h"

namespace shoal {

DraftPrice Scheduler::draft_price(const Sequence& sequence) const {
  return {.row = pipeline_.draft_costs.row_at(sequence.length()),
          .streams = ceil_div(std::max(streams_, 1U), pipeline_.stages)};
}

// Where the streams leave stages idle, a draft goes in pieces that follow each other through them.
// The MTP head's does not, for it could not guess on until the last piece was through.
uint32_t Scheduler::pieces_for_each() const {
  return pipeline_.capacity.mtp ? 1 : std::max(1U, pipeline_.stages / std::max(streams_, 1U));
}

// The guesses from `first` on that go with the row before them, by what they promise.
uint32_t Scheduler::piece_guesses(const Sequence& sequence, uint32_t first) const {
  const uint32_t piece_rows = ceil_div(pipeline_.capacity.draft_tokens + 1, pieces_for_each());
  const uint32_t most = std::min(piece_rows - 1, usable_guesses(sequence) - first);
  return guesses_worth_verifying(*sequence.drafter, pipeline_.draft_rules, draft_price(sequence),
                                 first, most);
}

// The last token of a sequence is never sent, and so neither is one that would end it.
uint32_t Scheduler::usable_guesses(const Sequence& sequence) const {
  if (!sequence.drafter || has_outgrown(sequence)) return 0;
  uint32_t most = std::min({sequence.drafter->guesses(), pipeline_.capacity.draft_tokens,
                            final_length(sequence) - 1 - sequence.length()});
  if (!sequence.masks.empty()) {
    most = std::min(most, static_cast<uint32_t>(sequence.masks.size() - 1));
  }
  const std::vector<Token>& ends = sequence.request.end_tokens;
  uint32_t count = 0;
  while (count < most &&
         std::ranges::count(ends, sequence.drafter->guess(sequence.tokens, count)) == 0) {
    ++count;
  }
  return count;
}

bool Scheduler::may_run_ahead(const Sequence& sequence) const {
  const uint32_t first = sequence.sent - sequence.length();
  return pieces_for_each() > 1 && first < usable_guesses(sequence) &&
         (sequence.sent < sequence.lease.pages.size() * kPageTokens || cache_.has_page()) &&
         is_worth_running_ahead(*sequence.drafter, pipeline_.draft_rules, first);
}

// A stream's next row, and up to `spare_rows` guesses.
void Scheduler::add_stream(Step& step, Sequence& sequence, uint32_t spare_rows) {
  uint32_t guesses = 0;
  if (sequence.drafter) {
    const uint32_t first = sequence.sent + 1 - sequence.length();
    guesses = std::min(spare_rows, piece_guesses(sequence, first));
  }
  add_segment(step, sequence, make_room(sequence, sequence.sent + 1 + guesses) - sequence.sent);
}

// Guesses are no reason to preempt. Returns how many of the positions up to `end` have pages.
uint32_t Scheduler::make_room(Sequence& sequence, uint32_t end) {
  const auto room = [&] {
    return static_cast<uint32_t>(sequence.lease.pages.size()) * kPageTokens;
  };
  while (room() < end && cache_.has_page()) cache_.add_page(sequence.lease);
  return std::min(end, room());
}

// How many guesses the MTP head should make after a segment that ends at `end`.
uint32_t Scheduler::head_guesses(Sequence& sequence, uint32_t end) {
  if (!pipeline_.capacity.mtp || !sequence.drafter) return 0;
  DraftPrice price = draft_price(sequence);
  price.making = pipeline_.draft_costs.head_guess;
  const uint32_t left = final_length(sequence) - std::min(end + 2, final_length(sequence));
  const uint32_t count = guesses_worth_verifying(*sequence.drafter, pipeline_.draft_rules, price, 0,
                                                 std::min(pipeline_.capacity.draft_tokens, left));
  return make_room(sequence, end + count) - end;
}

// Masks take work, so a constrained sequence has them made only for the guesses that it would send
// while the first is on its way.
std::vector<Token> Scheduler::guesses_to_mask(const Sequence& sequence) const {
  std::vector<Token> guesses;
  if (!sequence.drafter) return guesses;
  const uint32_t piece = piece_guesses(sequence, 0);
  const uint32_t rows = piece == 0 ? 1 : (piece + 1) * pieces_for_each();
  const uint32_t count = std::min(rows - 1, usable_guesses(sequence));
  for (uint32_t index = 0; index < count; ++index) {
    guesses.push_back(sequence.drafter->guess(sequence.tokens, index));
  }
  return guesses;
}

}  // namespace shoal
