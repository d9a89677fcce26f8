#include "coordinator/scheduler/answers.h"

#include <algorithm>
#include <string>
#include <utility>

#include "engine/base/error.h"

namespace shoal {
namespace {

// Empty if nothing is wrong with it.
std::string fault_in(const RowResult& row, uint32_t vocabulary) {
  const auto is_unknown = [&](Token token) { return static_cast<uint32_t>(token) >= vocabulary; };
  const auto draft = std::ranges::find_if(row.drafts, is_unknown);
  const Token token = draft != row.drafts.end() ? *draft : row.sample.token;
  if (!row.error.empty() || !is_unknown(token)) return row.error;
  return concat("the last stage chose the token ", token, ", outside the vocabulary");
}

// Masks were made along the guesses, and hold for as far as those stand. With nothing in flight,
// new guesses are worth the wait for new masks.
void keep_standing_masks(Sequence& sequence, Drafter::Outcome outcome, bool has_new_guesses) {
  std::vector<TokenMask>& masks = sequence.masks;
  if (!outcome.guessed || masks.empty() || (has_new_guesses && !sequence.sampling())) {
    return masks.clear();
  }
  masks.erase(masks.begin());
  masks.resize(std::min<size_t>(masks.size(), outcome.standing + 1));
}

// Makes the row's sample the sequence's next token, and returns its event.
GenerationEvent accept_token(Sequence& sequence, RowResult row) {
  const uint32_t guesses_sent = sequence.guesses_in_flight();
  const Token token = row.sample.token;
  sequence.tokens.push_back(token);
  sequence.request.score_from = UINT32_MAX;
  sequence.suspicion.note_token(sequence.length());
  const Drafter::Outcome outcome =
      sequence.drafter ? sequence.drafter->observe(sequence.tokens, row.drafts, guesses_sent)
                       : Drafter::Outcome{};
  if (guesses_sent != 0 && !outcome.guessed) sequence.progress.rewind(sequence.length() - 1);
  keep_standing_masks(sequence, outcome, !row.drafts.empty());

  if (sequence.request.max_tokens == 0) return {.finish = FinishReason::kLength};
  GenerationEvent event{.sample = std::move(row.sample),
                        .guesses = std::exchange(sequence.unreported_guesses, 0),
                        .guessed = guesses_sent != 0 && outcome.guessed};
  if (std::ranges::count(sequence.request.end_tokens, token) != 0) {
    event.finish = FinishReason::kEndToken;
  } else if (sequence.length() == sequence.full_length()) {
    event.finish = FinishReason::kLength;
  }
  return event;
}

}  // namespace

bool is_sound(const SegmentAnswer& answer, uint32_t vocabulary) {
  const auto has_no_fault = [&](const RowResult& row) { return fault_in(row, vocabulary).empty(); };
  return answer.spoiled.empty() && std::ranges::all_of(answer.rows, has_no_fault);
}

std::optional<GenerationEvent> read_answer(Sequence& sequence, const SegmentAnswer& answer,
                                           uint32_t vocabulary, std::vector<RequestEvent>& events) {
  if (!answer.spoiled.empty()) {
    return GenerationEvent{.finish = FinishReason::kFailed, .error = std::string(answer.spoiled)};
  }
  if (sequence.request.progress && answer.end < sequence.length()) {
    events.push_back({sequence.id, {.prefilled = answer.end}});
  }
  uint32_t position = answer.end - static_cast<uint32_t>(answer.rows.size());
  for (RowResult& row : answer.rows) {
    // A wrong guess rewinds the sequence, and the rows from there on mean nothing.
    if (position >= sequence.sent()) break;
    std::string fault =
        row.skipped ? "the last stage skipped a row that counts" : fault_in(row, vocabulary);
    if (!fault.empty()) {
      return GenerationEvent{.finish = FinishReason::kFailed, .error = std::move(fault)};
    }
    ++position;
    if (position < sequence.length()) {
      // The prompt has a token here already, so the row only scores it.
      ++sequence.request.score_from;
      events.push_back({sequence.id, {.sample = std::move(row.sample)}});
      continue;
    }
    GenerationEvent event = accept_token(sequence, std::move(row));
    if (event.finish) return event;
    events.push_back({sequence.id, std::move(event)});
  }
  return std::nullopt;
}

}  // namespace shoal
