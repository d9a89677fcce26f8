#include "coordinator/scheduler/batcher.h"

#include <algorithm>
#include <utility>

namespace shoal {
namespace {

// Short prompts go first, but the eldest is sure of this part of each step.
constexpr uint32_t kEldestShareDivisor = 4;
// A chunk is taken to cross at least so many links in the time that it spends in a stage.
constexpr uint32_t kLinksPerChunk = 3;

// A suspect runs alone, so that a fault can be put down to it. But one that lacks a page waits for
// the others, which must therefore go on.
const Sequence* eldest_suspect(const Sequences& running) {
  for (const auto& [id, sequence] : running) {
    if (sequence.suspicion.is_suspect() && !sequence.lacks_page()) return &sequence;
  }
  return nullptr;
}

}  // namespace

Batcher::Batcher(const Pipeline& pipeline)
    : pipeline_(pipeline),
      draft_policy_(pipeline, /*streams=*/0),
      sample_requests_(pipeline.capacity.slots) {}

std::optional<Step> Batcher::next_step(Sequences& running, CacheManager& cache,
                                       StepsInFlight& in_flight) {
  const Sequence* suspect = eldest_suspect(running);
  const uint32_t streams = count_streams(running, suspect);
  draft_policy_ = DraftPolicy(pipeline_, streams);

  // One step for each stage keeps them all busy, and more would only queue before the streams.
  // With no streams, spare ones cover the time that chunks spend on the links.
  const uint32_t spare_steps = streams == 0 ? ceil_div(pipeline_.stages - 1, kLinksPerChunk) : 0;
  if (in_flight.size() >= pipeline_.stages + spare_steps) return std::nullopt;
  Ready ready = find_ready(running, suspect, cache.has_page());
  if (ready.prompts.empty()) most_backlog_ = 0;
  if (ready.streams.empty() && ready.prompts.empty()) return std::nullopt;

  StepBuilder step(cache, sample_requests_, in_flight);
  if (pipeline_.takes_whole_prompts) {
    add_whole_prompts(step, ready.prompts);
    return std::move(step).finish();
  }
  if (!ready.streams.empty()) {
    // Streams that share a step come back together, so they would stay bunched and leave stages
    // idle. A step therefore takes no more than its even part of them, and the rest go in the next.
    const uint32_t steps_left = pipeline_.stages - in_flight.size();
    const uint32_t even_part =
        std::min(pipeline_.streams_in_step(streams),
                 ceil_div(static_cast<uint32_t>(ready.streams.size()), steps_left));
    // Half of the step is kept for prompts, if any wait.
    const Capacity& capacity = pipeline_.capacity;
    const uint32_t tokens = ceil_div(capacity.step_tokens, ready.prompts.empty() ? 1U : 2U);
    add_streams(step, std::move(ready.streams), even_part, std::min(capacity.step_outputs, tokens),
                cache);
  }
  if (!ready.prompts.empty()) add_prompts(step, std::move(ready.prompts), streams != 0);
  return std::move(step).finish();
}

// Those that are ready for a step, or will be when their token comes.
uint32_t Batcher::count_streams(const Sequences& running, const Sequence* suspect) const {
  return static_cast<uint32_t>(std::ranges::count_if(running, [&](const auto& entry) {
    const Sequence& sequence = entry.second;
    if (pipeline_.takes_whole_prompts || (suspect != nullptr && suspect != &sequence)) return false;
    return sequence.sampling()
               ? sequence.length() + 1 < sequence.final_length(pipeline_.context_tokens)
               : sequence.unsent() == 1 && !sequence.lacks_page();
  }));
}

Batcher::Ready Batcher::find_ready(Sequences& running, const Sequence* suspect,
                                   bool has_page) const {
  Ready ready;
  for (auto& [id, sequence] : running) {
    if (suspect != nullptr && suspect != &sequence) continue;
    if (sequence.sampling() || sequence.lacks_page() || sequence.lacks_mask()) continue;
    (sequence.unsent() == 1 && !pipeline_.takes_whole_prompts ? ready.streams : ready.prompts)
        .push_back(&sequence);
  }
  if (suspect != nullptr || !ready.streams.empty() || !ready.prompts.empty()) return ready;

  // Only a stage that would otherwise be idle begins on the next piece of a draft.
  for (auto& [id, sequence] : running) {
    const bool has_room = sequence.sent() < sequence.room() || has_page;
    if (sequence.sampling() && has_room && draft_policy_.should_run_ahead(sequence)) {
      ready.streams.push_back(&sequence);
      break;
    }
  }
  return ready;
}

// Those that have waited longest go first. Each may use an even share of the `rows` that are left:
// one for its next token, and the others for guesses. Guesses are no reason to preempt, so they go
// only as far as there are pages.
void Batcher::add_streams(StepBuilder& step, std::vector<Sequence*> streams, uint32_t most_streams,
                          uint32_t rows, CacheManager& cache) const {
  std::ranges::stable_sort(streams, {},
                           [](const Sequence* stream) { return stream->progress.last_step(); });
  const uint32_t count = std::min(most_streams, rows);
  for (uint32_t index = 0; index < count; ++index) {
    Sequence& stream = *streams[index];
    const uint32_t share = (rows - step.rows()) / (count - index);
    const uint32_t length = std::min(share, 1 + draft_policy_.guesses_to_send(stream));
    add_segment(step, stream, cache.extend(stream, stream.sent() + length));
  }
}

void Batcher::add_prompts(StepBuilder& step, std::vector<Sequence*> prompts, bool beside_streams) {
  const Capacity& capacity = pipeline_.capacity;
  double backlog = 0;
  double left = 0;
  uint32_t depth = 0;
  for (const Sequence* prompt : prompts) {
    depth = std::max(depth, prompt->length());
    backlog += pipeline_.costs.work(prompt->reused, prompt->length());
    left += pipeline_.costs.work(prompt->sent(), prompt->length());
  }
  // The longest chunk sets the pipeline's delay, so shorter ones for the last of several prompts
  // would only read the weights more often.
  most_backlog_ = std::max(most_backlog_, backlog);
  double work = pipeline_.step_work(most_backlog_, left, depth);
  if (beside_streams) work = std::min(work, pipeline_.step_work_beside_streams());
  uint32_t tokens = capacity.step_tokens - step.rows();

  // Returns whether the prompt got all that it can use.
  const auto add_chunk = [&](Sequence& prompt) {
    // With no output row to spare, its last token waits its turn as a stream.
    const uint32_t spare_outputs = capacity.step_outputs - step.outputs();
    const uint32_t first = prompt.sent();
    const uint32_t end = std::min(prompt.length(), prompt.first_output() + spare_outputs);
    if (end == first) return true;
    const uint32_t length = pipeline_.chunk_tokens(first, end, work, tokens);
    work -= pipeline_.costs.work(first, first + length);
    tokens -= length;
    add_segment(step, prompt, first + length);
    return first + length == end;
  };
  const auto fill_from = [&](auto first, auto last) {
    while (first != last && work >= 1 && tokens > 0 && add_chunk(**first)) ++first;
  };

  // The eldest's share is held back from the shorter prompts that go before it.
  const Sequence* eldest = prompts.front();
  std::ranges::stable_sort(prompts, {}, &Sequence::due);
  const auto eldest_place = std::ranges::find(prompts, eldest);
  const double kept_work = std::clamp(work / kEldestShareDivisor, 1.0,
                                      pipeline_.costs.work(eldest->sent(), eldest->length()));
  const uint32_t kept_tokens = std::min(ceil_div(tokens, kEldestShareDivisor), eldest->unsent());
  work -= kept_work;
  tokens -= kept_tokens;
  fill_from(prompts.begin(), eldest_place);
  work = std::max(work, 0.0) + kept_work;
  tokens += kept_tokens;
  fill_from(eldest_place, prompts.end());
}

// The eldest always fits, and later ones fill what it leaves.
void Batcher::add_whole_prompts(StepBuilder& step, std::span<Sequence* const> prompts) const {
  const Capacity& capacity = pipeline_.capacity;
  for (Sequence* prompt : prompts) {
    if (step.outputs() == capacity.step_outputs) break;
    if (step.rows() + prompt->length() > capacity.step_tokens) continue;
    step.add_segment(*prompt, prompt->length(), {});
  }
}

void Batcher::add_segment(StepBuilder& step, Sequence& sequence, uint32_t end) const {
  step.add_segment(sequence, end, draft_policy_.guess_order(sequence, end));
}

}  // namespace shoal
