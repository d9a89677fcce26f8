#include "coordinator/scheduler/step_builder.h"

#include <algorithm>
#include <utility>

namespace shoal {

StepBuilder::StepBuilder(CacheManager& cache, SampleRequests& sample_requests,
                         StepsInFlight& in_flight)
    : cache_(cache),
      sample_requests_(sample_requests),
      in_flight_(in_flight),
      step_{.number = in_flight.next_number(), .batch = {.commands = cache.take_commands()}} {}

void StepBuilder::add_segment(Sequence& sequence, uint32_t end, GuessOrder order) {
  const uint32_t first = sequence.sent();
  const uint32_t certain_end = std::min(end, sequence.length());  // guesses come after this
  const uint32_t first_output = std::min(sequence.first_output(), end);
  const uint32_t written_end = cache_.extend(sequence, end + order.guesses);
  if (written_end > end) {
    step_.batch.draft_vocabulary = std::max(step_.batch.draft_vocabulary, order.vocabulary);
  }
  step_.batch.urgent_guesses = segments_.empty() ? order.urgent : std::nullopt;
  step_.batch.guesses_ahead = segments_.empty() && order.ahead;
  const auto pages = sequence.lease.pages.begin();
  step_.batch.segments.push_back({.slot = sequence.slot,
                                  .position = first,
                                  .length = end - first,
                                  .outputs = end - first_output,
                                  .pages = {pages, pages + ceil_div(written_end, kPageTokens)},
                                  .logged = first - sequence.progress.settled(),
                                  .undoable = end - certain_end,
                                  .drafts = written_end - end,
                                  .snapshots = cache_.reserve_snapshots(sequence, certain_end),
                                  .first_in_slot = first == sequence.reused,
                                  .first_part = sequence.request.first_part});
  for (uint32_t position = first; position < end; ++position) {
    step_.batch.tokens.push_back(sequence.token_or_guess(position));
  }
  for (uint32_t position = first_output; position < end; ++position) {
    step_.samples.push_back(sample_requests_.next(sequence, position + 1));
  }
  segments_.push_back({.request = sequence.id, .end = end, .outputs = end - first_output});
  sequence.unreported_guesses += end - std::max(first, certain_end);
  sequence.progress.note_sent(step_.number, end, certain_end);
}

Step StepBuilder::finish() && {
  in_flight_.add(std::move(segments_));
  return std::move(step_);
}

}  // namespace shoal
