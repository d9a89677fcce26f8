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

// Makes the row's sample the sequence's next token, and returns its event.
GenerationEvent accept_token(Sequence& sequence, RowResult row) {
  const bool guess_was_sent = sequence.sent() > sequence.length();
  const Token token = row.sample.token;
  sequence.tokens.push_back(token);
  sequence.request.score_from = UINT32_MAX;
  sequence.suspicion.note_token(sequence.length());
  const bool right = sequence.drafter && sequence.drafter->observe(sequence.tokens);
  if (guess_was_sent && !right) sequence.progress.rewind(sequence.length() - 1);

  // The masks that are left were made along the old guesses, and hold only while those stand.
  const bool redrafts = sequence.drafter && !row.drafts.empty() && !sequence.sampling();
  if (redrafts) sequence.drafter->adopt(row.drafts);
  if (right && !redrafts && !sequence.masks.empty()) {
    sequence.masks.erase(sequence.masks.begin());
  } else {
    sequence.masks.clear();
  }

  if (sequence.request.max_tokens == 0) return {.finish = FinishReason::kLength};
  GenerationEvent event{.sample = std::move(row.sample),
                        .guesses = std::exchange(sequence.unreported_guesses, 0),
                        .guessed = guess_was_sent && right};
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
    if (std::string fault = fault_in(row, vocabulary); !fault.empty()) {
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
