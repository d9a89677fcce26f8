// What comes back from a step.
#include <algorithm>
#include <utility>

#include "coordinator/scheduler/scheduler.h"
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

// A NaN may have lain in a failed sequence's pages since an earlier step, whose logits nobody asked
// for. But a bias can leave a row nothing to draw, as `ignore_eos` does at the end of a format, and
// that is no reason to doubt pages which have already yielded a token.
bool has_suspect_pages(const Sequence& failed) {
  return failed.request.sampling.logit_bias.empty() || failed.length() == failed.prompt_tokens;
}

}  // namespace

void Scheduler::step_done(uint64_t epoch, uint64_t number, std::vector<RowResult> rows,
                          SpoiledSegments spoiled) {
  StepInFlight* step = find_unanswered(epoch, number);
  if (step == nullptr) return;
  if (rows.size() != step->outputs) {
    step->failure = concat("the last stage returned ", rows.size(), " rows for a step with ",
                           step->outputs, " outputs");
  }
  step->rows = std::move(rows);
  step->spoiled = std::move(spoiled);
  step->answered = true;
  apply_answers();
}

void Scheduler::step_failed(uint64_t epoch, uint64_t number, const std::string& cause) {
  StepInFlight* step = find_unanswered(epoch, number);
  if (step == nullptr) return;
  step->failure = cause;
  step->answered = true;
  apply_answers();
}

Scheduler::StepInFlight* Scheduler::find_unanswered(uint64_t epoch, uint64_t number) {
  const auto step = std::ranges::find(in_flight_, number, &StepInFlight::number);
  return epoch == epoch_ && step != in_flight_.end() && !step->answered ? &*step : nullptr;
}

// In order, because a token means nothing if an earlier chunk of its prompt has failed.
void Scheduler::apply_answers() {
  while (!in_flight_.empty() && in_flight_.front().answered) {
    StepInFlight step = std::move(in_flight_.front());
    in_flight_.pop_front();
    if (step.failure) {
      for (const Member& member : step.members) {
        if (member.live) fail_request(member.id, *step.failure);
      }
      start_afresh();
      continue;
    }
    std::span<RowResult> rows = step.rows;
    for (uint32_t index = 0; const Member& member : step.members) {
      const auto spoiled = step.spoiled.find(index++);
      if (member.live) {
        apply(member, rows.first(member.outputs),
              spoiled != step.spoiled.end() ? spoiled->second : "");
      }
      rows = rows.subspan(member.outputs);
    }
  }
}

void Scheduler::apply(const Member& member, std::span<RowResult> rows, std::string error) {
  const auto leaving = leaving_.find(member.id);
  const bool has_left = leaving != leaving_.end();
  Sequence& sequence = has_left ? leaving->second : running_.at(member.id);
  const uint32_t length_before = sequence.length();
  if (!has_left && error.empty() && sequence.request.progress && member.end < length_before) {
    events_.push_back({member.id, {.prefilled = member.end}});
  }

  // After a wrong guess the rows mean nothing, and `sent` is back before them.
  std::optional<GenerationEvent> last;
  uint32_t position = member.end - member.outputs;
  for (RowResult& row : rows) {
    if (!error.empty() || last || position >= sequence.sent) break;
    error = fault_in(row, vocabulary_);
    if (has_left || !error.empty()) continue;
    if (++position < sequence.length()) {
      ++sequence.request.score_from;
      events_.push_back({member.id, {.sample = std::move(row.sample)}});
    } else {
      last = accept(sequence, std::move(row));
    }
  }

  if (error.empty()) {
    const uint32_t computed = std::min({member.end, sequence.sent, sequence.length()});
    cache_.keep(sequence.lease, std::span(sequence.tokens).first(computed));
    if (sequence.lease.kept >= sequence.first_awaited) {
      sequence.first_awaited = UINT32_MAX;
      waiting_.reconsider();
    }
  } else {
    if (has_suspect_pages(sequence)) cache_.condemn(sequence.lease);
    sequence.settled = 0;
    disregard_flight(member.id);
    last = {.finish = FinishReason::kFailed, .error = std::move(error)};
  }
  if (has_left) {
    if (!is_in_flight(member.id)) dismiss(leaving);
  } else if (last) {
    finish(member.id, std::move(*last));
  } else if (sequence.length() > length_before) {
    if (has_outgrown(sequence)) suspend(running_.find(member.id));
    ask_for_masks(sequence);
  }
}

// The sequence's next token. Returns its event if that is the last, for the caller to finish with.
std::optional<GenerationEvent> Scheduler::accept(Sequence& sequence, RowResult row) {
  const bool guess_was_sent = sequence.sent > sequence.length();
  const Token token = row.sample.token;
  sequence.tokens.push_back(token);
  sequence.request.score_from = UINT32_MAX;
  sequence.suspicion.note_token(sequence.length());
  const bool right = sequence.drafter && sequence.drafter->observe(sequence.tokens);
  if (guess_was_sent && !right) {
    sequence.sent = sequence.length() - 1;
    disregard_flight(sequence.id);
  }
  // The masks that are left were made along the old guesses.
  const bool redrafts = sequence.drafter && !row.drafts.empty() && !sequence.sampling();
  if (redrafts) sequence.drafter->adopt(row.drafts);
  if (right && !redrafts && !sequence.masks.empty()) {
    sequence.masks.erase(sequence.masks.begin());
  } else {
    sequence.masks.clear();
  }

  GenerationEvent event{.sample = std::move(row.sample),
                        .guesses = std::exchange(sequence.unreported_guesses, 0),
                        .guessed = guess_was_sent && right};
  if (sequence.request.max_tokens == 0) return GenerationEvent{.finish = FinishReason::kLength};
  if (std::ranges::count(sequence.request.end_tokens, token) != 0) {
    event.finish = FinishReason::kEndToken;
  } else if (sequence.length() == sequence.full_length()) {
    event.finish = FinishReason::kLength;
  }
  if (event.finish) return event;
  events_.push_back({sequence.id, std::move(event)});
  return std::nullopt;
}

Range Scheduler::tokens_in_flight(RequestId id) const {
  Range tokens;
  for (const StepInFlight& step : in_flight_) {
    for (const Member& member : step.members) {
      if (member.id != id || !member.live) continue;
      tokens = {tokens.empty() ? member.first : tokens.first, member.end};
    }
  }
  return tokens;
}

void Scheduler::disregard_flight(RequestId id) {
  for (StepInFlight& step : in_flight_) {
    for (Member& member : step.members) member.live &= member.id != id;
  }
}

}  // namespace shoal
