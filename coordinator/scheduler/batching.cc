// What goes into a step. A running sequence is a stream while it goes a token at a time, and a
// prompt while it has more than one to send, as it does again after a preemption or in a new epoch.
#include <algorithm>
#include <utility>

#include "coordinator/scheduler/scheduler.h"

namespace shoal {
namespace {

// Short prompts go first, but the eldest is sure of this part of each step.
constexpr uint32_t kEldestShareDivisor = 4;

}  // namespace

std::optional<Step> Scheduler::next_step() {
  if (!epoch_) return std::nullopt;
  allot();

  // One step for each stage keeps them all busy, and more would only queue before the streams.
  // With no streams, a spare one covers the time that chunks spend on the links.
  const Sequence* suspect = eldest_suspect();
  streams_ = count_streams(suspect);
  const uint32_t spare_steps = streams_ == 0 && pipeline_.stages > 1 ? 1 : 0;
  if (in_flight_.size() >= pipeline_.stages + spare_steps) return std::nullopt;

  std::vector<Sequence*> ready;
  std::vector<Sequence*> prompts;
  for (auto& [id, sequence] : running_) {
    if (suspect != nullptr && suspect != &sequence) continue;
    if (sequence.sampling() || sequence.lacks_page() || sequence.lacks_mask()) continue;
    (sequence.unsent() == 1 ? ready : prompts).push_back(&sequence);
  }
  // Only a stage that would otherwise be idle begins on the next piece of a draft.
  for (auto& [id, sequence] : running_) {
    if (suspect != nullptr || !ready.empty() || !prompts.empty()) break;
    if (sequence.sampling() && may_run_ahead(sequence)) ready.push_back(&sequence);
  }
  if (ready.empty() && prompts.empty()) return std::nullopt;

  Step step{.number = ++steps_, .batch = {.commands = cache_.take_commands()}};
  in_flight_.push_back({.number = step.number});
  if (!ready.empty()) add_streams(step, std::move(ready), !prompts.empty());
  if (!prompts.empty()) add_prompts(step, std::move(prompts));
  return step;
}

// Those that are ready for a step, or will be when their token comes.
uint32_t Scheduler::count_streams(const Sequence* suspect) const {
  return static_cast<uint32_t>(std::ranges::count_if(running_, [&](const auto& entry) {
    const Sequence& sequence = entry.second;
    if (suspect != nullptr && suspect != &sequence) return false;
    return sequence.sampling() ? sequence.length() + 1 < final_length(sequence)
                               : sequence.unsent() == 1 && !sequence.lacks_page();
  }));
}

// Streams that share a step come back together, so they would stay bunched and leave stages idle.
// A step therefore takes no more than its even part of them, and those left over go in the next.
void Scheduler::add_streams(Step& step, std::vector<Sequence*> ready, bool prompts_wait) {
  const Capacity& capacity = pipeline_.capacity;
  const auto steps_left = static_cast<uint32_t>(pipeline_.stages + 1 - in_flight_.size());
  const uint32_t rows =
      std::min(capacity.step_outputs,
               prompts_wait ? ceil_div(capacity.step_tokens, 2U) : capacity.step_tokens);
  uint32_t count = std::min({ceil_div(streams_, pipeline_.stages),
                             ceil_div(static_cast<uint32_t>(ready.size()), steps_left), rows});
  std::ranges::stable_sort(ready, {}, &Sequence::last_step);
  ready.resize(count);
  for (Sequence* sequence : ready) {
    add_stream(step, *sequence, (rows - step.batch.rows()) / count-- - 1);
  }
}

void Scheduler::add_prompts(Step& step, std::vector<Sequence*> prompts) {
  const Capacity& capacity = pipeline_.capacity;
  double backlog = 0;
  for (const Sequence* prompt : prompts) {
    backlog += pipeline_.costs.work(prompt->reused, prompt->length());
  }
  double work = pipeline_.step_work(backlog);
  if (streams_ != 0) work = std::min(work, pipeline_.step_work_beside_streams());
  uint32_t tokens = capacity.step_tokens - step.batch.rows();

  // Returns whether the prompt got all that it can use.
  const auto add_chunk = [&](Sequence& prompt) {
    // With no output row to spare, its last token waits its turn as a stream.
    const auto spare_outputs = static_cast<uint32_t>(capacity.step_outputs - step.samples.size());
    const uint32_t end = std::min(prompt.length(), prompt.first_output() + spare_outputs);
    if (end == prompt.sent) return true;
    const uint32_t length = pipeline_.chunk_tokens(prompt.sent, end, work, tokens);
    work -= pipeline_.costs.work(prompt.sent, prompt.sent + length);
    tokens -= length;
    add_segment(step, prompt, length);
    return prompt.sent == end;
  };
  const auto fill_from = [&](auto first, auto last) {
    while (first != last && work >= 1 && tokens > 0 && add_chunk(**first)) ++first;
  };

  const Sequence* eldest = prompts.front();
  std::ranges::stable_sort(prompts, {}, &Sequence::due);
  const auto eldest_place = std::ranges::find(prompts, eldest);
  const double kept_work = std::clamp(work / kEldestShareDivisor, 1.0,
                                      pipeline_.costs.work(eldest->sent, eldest->length()));
  const uint32_t kept_tokens = std::min(ceil_div(tokens, kEldestShareDivisor), eldest->unsent());
  work -= kept_work;
  tokens -= kept_tokens;
  fill_from(prompts.begin(), eldest_place);
  work = std::max(work, 0.0) + kept_work;
  tokens += kept_tokens;
  fill_from(eldest_place, prompts.end());
}

void Scheduler::add_segment(Step& step, Sequence& sequence, uint32_t length) {
  const uint32_t end = sequence.sent + length;
  const uint32_t certain_end = std::min(end, sequence.length());
  const uint32_t first_output = std::min(sequence.first_output(), end);
  const uint32_t drafts = end >= sequence.length() ? head_guesses(sequence, end) : 0;
  const auto pages = sequence.lease.pages.begin();
  step.batch.segments.push_back({.slot = sequence.slot,
                                 .position = sequence.sent,
                                 .length = length,
                                 .outputs = end - first_output,
                                 .pages = {pages, pages + ceil_div(end + drafts, kPageTokens)},
                                 .logged = sequence.sent - sequence.settled,
                                 .undoable = end - certain_end,
                                 .drafts = drafts,
                                 .snapshots = reserve_snapshots(sequence, certain_end)});
  for (uint32_t position = sequence.sent; position < end; ++position) {
    step.batch.tokens.push_back(sequence.token_or_guess(position));
    if (position >= first_output)
      step.samples.push_back(sample_requests_.next(sequence, position + 1));
  }
  in_flight_.back().members.push_back({sequence.id, sequence.sent, end, end - first_output});
  in_flight_.back().outputs += end - first_output;
  sequence.unreported_guesses += end - std::max(sequence.sent, certain_end);
  sequence.sent = end;
  sequence.settled = certain_end;
  sequence.last_step = step.number;
}

}  // namespace shoal
