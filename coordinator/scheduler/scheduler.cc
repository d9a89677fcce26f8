#include "coordinator/scheduler/scheduler.h"

#include <algorithm>
#include <iterator>
#include <span>
#include <utility>

#include "engine/base/error.h"
#include "engine/sampling/sampling_memory.h"

namespace shoal {
namespace {

// A worker would refuse the whole step, and with it other people's requests.
void validate(const GenerationRequest& request, uint32_t vocabulary) {
  if (request.prompt.empty()) fail("the prompt is empty");
  for (const Token token : request.prompt) {
    if (token < 0 || static_cast<uint32_t>(token) >= vocabulary) {
      fail("the prompt's token ", token, " is outside the vocabulary of ", vocabulary);
    }
  }
  uint32_t passed = 0;
  for (const Boundary& boundary : request.boundaries) {
    if (boundary.position <= passed || boundary.position >= request.prompt.size()) {
      fail("a boundary at ", boundary.position, " is out of order, or outside the prompt");
    }
    passed = boundary.position;
  }
  validate(request.sampling, vocabulary);
  if (request.sampling.logit_bias.size() > SamplingMemory::most_biases(vocabulary)) {
    fail("logit_bias has more than ", SamplingMemory::most_biases(vocabulary), " entries");
  }
}

}  // namespace

void Scheduler::submit(RequestId id, GenerationRequest request) {
  invariant(admission_.find(id) == nullptr, "request ids never repeat");
  try {
    validate(request, vocabulary_);
  } catch (const Error& error) {
    events_.push_back({id, {.finish = FinishReason::kFailed, .error = error.what()}});
    return;
  }
  Sequences arrival;
  Sequence& sequence = arrival[id];
  sequence.id = id;
  sequence.tokens = std::exchange(request.prompt, {});
  sequence.prompt_tokens = sequence.matched = sequence.length();
  sequence.request = std::move(request);
  enqueue(arrival.extract(id));
}

void Scheduler::cancel(RequestId id) { finish(id, {.finish = FinishReason::kCancelled}); }

void Scheduler::fail_request(RequestId id, std::string cause) {
  finish(id, {.finish = FinishReason::kFailed, .error = std::move(cause)});
}

void Scheduler::set_masks(RequestId id, std::vector<TokenMask> masks) {
  Sequence* sequence = admission_.find(id);
  if (sequence != nullptr) std::ranges::move(masks, std::back_inserter(sequence->masks));
}

void Scheduler::fail_all(const std::string& cause) {
  while (!admission_.running().empty()) fail_request(admission_.running().begin()->first, cause);
  while (const auto id = admission_.waiting().eldest()) fail_request(*id, cause);
}

void Scheduler::fail_outgrown(uint32_t least_length, const std::string& cause) {
  if (!epoch_) return;
  for (const RequestId id : admission_.waiting().outgrown(least_length)) fail_request(id, cause);
}

void Scheduler::begin_epoch(uint64_t epoch, const Pipeline& pipeline, uint32_t full_context) {
  const Capacity& capacity = pipeline.capacity;
  invariant(std::min({pipeline.stages, capacity.slots, capacity.step_tokens,
                      capacity.step_outputs}) > 0 &&
                pipeline.context_tokens <= uint64_t{capacity.pages} * kPageTokens,
            "a pipeline can run a sequence as long as its context");
  end_epoch();
  epoch_ = epoch;
  pipeline_ = pipeline;
  full_context_ = std::max(full_context, pipeline.context_tokens);
  // Every sequence counts on a place for a token after its prompt, which an encoder never fills.
  if (pipeline.takes_whole_prompts) full_context_ = ++pipeline_.context_tokens;
  forget_workers_state();
  WaitingQueue earlier = admission_.begin_epoch(pipeline_);
  while (const auto id = earlier.eldest()) enqueue(earlier.take(*id));
}

void Scheduler::set_costs(const ChunkCosts& chunks, const DraftCosts& drafts) {
  pipeline_.costs = chunks;
  pipeline_.draft_costs = drafts;
  batcher_.set_costs(chunks, drafts);
}

void Scheduler::end_epoch() {
  forget_workers_state();
  in_flight_ = {};
  lone_draw_.reset();
  epoch_.reset();
}

bool Scheduler::lose_epoch(const std::string& cause) {
  std::vector<const Sequence*> struck;
  for (auto& [id, sequence] : admission_.running()) {
    const Range in_flight = sequence.progress.in_flight();
    if (in_flight.empty()) continue;
    sequence.suspicion.note_fault(in_flight, sequence.length());
    struck.push_back(&sequence);
  }
  const bool has_culprit = struck.size() == 1 && struck[0]->suspicion.is_culprit();
  if (has_culprit) {
    fail_request(struck[0]->id, concat("the cluster failed ", struck[0]->suspicion.faults(),
                                       " times in a row while computing this request: ", cause));
  }
  end_epoch();
  return has_culprit;
}

void Scheduler::step_done(uint64_t epoch, uint64_t number, std::vector<RowResult> rows,
                          SpoiledSegments spoiled) {
  if (epoch != epoch_) return;
  if (lone_draw_ && lone_draw_->step == number) return take_late_guesses(*lone_draw_, rows);
  in_flight_.note_done(number, std::move(rows), std::move(spoiled));
  apply_answered_steps();
}

void Scheduler::step_failed(uint64_t epoch, uint64_t number, const std::string& cause) {
  if (epoch != epoch_) return;
  in_flight_.note_failed(number, cause);
  apply_answered_steps();
}

std::optional<Step> Scheduler::next_step() {
  if (!epoch_) return std::nullopt;
  allot();
  return batcher_.next_step(admission_.running(), cache_, in_flight_);
}

std::vector<RequestEvent> Scheduler::take_events() { return std::exchange(events_, {}); }

std::vector<MaskRequest> Scheduler::take_mask_requests() {
  if (epoch_) allot();
  std::erase_if(mask_requests_,
                [&](const MaskRequest& each) { return admission_.find(each.request) == nullptr; });
  return std::exchange(mask_requests_, {});
}

SchedulerStats Scheduler::stats() const {
  const Sequences& running = admission_.running();
  uint32_t longest = admission_.waiting().longest();
  for (const auto& [id, sequence] : running) longest = std::max(longest, sequence.length());
  if (pipeline_.takes_whole_prompts && longest != 0) --longest;
  return {.running_requests = static_cast<uint32_t>(running.size()),
          .waiting_requests = static_cast<uint32_t>(admission_.waiting().size()),
          .used_pages = cache_.prefixes().held_pages(),
          .used_slots = cache_.used_slots(),
          .steps_in_flight = in_flight_.size(),
          .longest_sequence = longest,
          .preemptions = admission_.preemptions(),
          .cached_pages = cache_.prefixes().idle_pages(),
          .snapshots = cache_.prefixes().used_snapshots()};
}

// For a sequence that is new to this epoch. Its context never shrinks, so only a prompt can be too
// long for it. Between epochs it is not judged, since the next may have more.
void Scheduler::enqueue(Sequences::node_type node) {
  Sequence& sequence = node.mapped();
  sequence.progress = {};
  sequence.context = std::max(sequence.context, full_context_);
  if (!epoch_ || sequence.length() < sequence.context) return admission_.add(std::move(node));
  std::string cause =
      concat("a prompt of ", sequence.length(),
             " tokens leaves no room for an answer in a context of ", sequence.context);
  events_.push_back({sequence.id, {.finish = FinishReason::kFailed, .error = std::move(cause)}});
}

void Scheduler::finish(RequestId id, GenerationEvent last) {
  if (admission_.finish(id, cache_)) events_.push_back({id, std::move(last)});
}

// Hands out pages and slots. A request that gets its first has started.
void Scheduler::allot() {
  admission_.grow(cache_);
  while (Sequence* sequence = admission_.admit_next(cache_)) {
    if (!sequence->drafter && pipeline_.capacity.draft_tokens != 0) {
      sequence->drafter =
          std::make_unique<Drafter>(pipeline_, vocabulary_, draft_odds_[sequence->request.key]);
    }
    if (sequence->started) continue;
    sequence->started = true;
    ask_for_masks(*sequence);
    events_.push_back({sequence->id, {.started = true, .cached_tokens = sequence->reused}});
  }
}

void Scheduler::ask_for_masks(Sequence& sequence) {
  if (!sequence.lacks_mask()) return;
  mask_requests_.push_back({sequence.id,
                            sequence.request.constraint,
                            {sequence.tokens.begin() + sequence.matched, sequence.tokens.end()},
                            batcher_.draft_policy().guesses_to_mask(sequence)});
  sequence.matched = sequence.length();
}

// Every sequence goes back to wait, and will be replayed from its tokens.
void Scheduler::forget_workers_state() {
  admission_.release_all(cache_);
  cache_ = CacheManager(pipeline_);
  batcher_ = Batcher(pipeline_);
}

void Scheduler::apply_answered_steps() {
  while (std::optional<AnsweredStep> step = in_flight_.take_answered()) {
    if (step->failure) {
      for (const SentSegment& segment : step->segments) {
        if (find_awaiting(segment, step->number) == nullptr) continue;
        fail_request(segment.request, *step->failure);
      }
      forget_workers_state();
      continue;
    }
    std::span<RowResult> rows = step->rows;
    for (uint32_t index = 0; index < step->segments.size(); ++index) {
      const SentSegment& segment = step->segments[index];
      SegmentAnswer answer{.end = segment.end, .rows = rows.first(segment.outputs)};
      rows = rows.subspan(segment.outputs);
      if (step->spoiled.contains(index)) answer.spoiled = step->spoiled.at(index);
      Sequence* sequence = find_awaiting(segment, step->number);
      if (sequence == nullptr) continue;
      const uint32_t length_before = sequence->length();
      apply(*sequence, answer);
      if (step->segments.size() == 1) note_lone_draw(step->number, segment.request, length_before);
    }
  }
}

// Null if the segment's sequence is gone, or has abandoned it.
Sequence* Scheduler::find_awaiting(const SentSegment& segment, uint64_t step) {
  Sequence* sequence = admission_.find_holder(segment.request);
  return sequence != nullptr && sequence->progress.awaits(step) ? sequence : nullptr;
}

void Scheduler::apply(Sequence& sequence, const SegmentAnswer& answer) {
  sequence.progress.note_answered(answer.end);
  if (admission_.is_leaving(sequence.id)) {
    update_cache(sequence, answer.end, is_sound(answer, vocabulary_));
    if (sequence.progress.in_flight().empty()) admission_.dismiss(sequence.id, cache_);
    return;
  }

  const uint32_t length_before = sequence.length();
  std::optional<GenerationEvent> last = read_answer(sequence, answer, vocabulary_, events_);
  const bool failed = last && last->finish == FinishReason::kFailed;
  update_cache(sequence, answer.end, !failed);
  if (last) {
    finish(sequence.id, std::move(*last));
  } else if (sequence.length() > length_before) {
    if (sequence.has_outgrown(pipeline_.context_tokens)) admission_.suspend(sequence.id, cache_);
    ask_for_masks(sequence);
  }
}

void Scheduler::note_lone_draw(uint64_t step, RequestId id, uint32_t length_before) {
  const Sequence* sequence = admission_.find(id);
  if (sequence == nullptr || sequence->length() == length_before) return;
  lone_draw_ = LoneDraw{step, id, sequence->length()};
}

// They are of use only while that token is the sequence's last.
void Scheduler::take_late_guesses(const LoneDraw& draw, std::span<RowResult> rows) {
  Sequence* sequence = admission_.find(draw.request);
  if (sequence == nullptr || !sequence->takes_late_guesses()) return;
  if (sequence->length() != draw.length || !is_sound({.rows = rows}, vocabulary_)) return;
  for (const RowResult& row : rows) {
    if (row.drafts.empty()) continue;
    sequence->drafter->add_late_guesses(sequence->tokens, row.drafts,
                                        sequence->guesses_in_flight());
  }
}

// After the answer to a segment that ends at `end`.
void Scheduler::update_cache(Sequence& sequence, uint32_t end, bool sound) {
  if (!sound) return cache_.distrust(sequence);
  cache_.confirm(sequence, end);
  admission_.note_confirmed(sequence);
}

}  // namespace shoal
