// The life of requests and epochs.
#include "coordinator/scheduler/scheduler.h"

#include <algorithm>
#include <iterator>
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
  invariant(find(id) == nullptr, "request ids never repeat");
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

void Scheduler::set_masks(RequestId id, std::vector<TokenMask> masks) {
  if (Sequence* sequence = find(id)) std::ranges::move(masks, std::back_inserter(sequence->masks));
}

void Scheduler::fail_all(const std::string& cause) {
  while (!running_.empty()) fail_request(running_.begin()->first, cause);
  while (const auto id = waiting_.eldest()) fail_request(*id, cause);
}

void Scheduler::fail_outgrown(uint32_t least_length, const std::string& cause) {
  if (!epoch_) return;
  for (const RequestId id : waiting_.outgrown(least_length)) fail_request(id, cause);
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
  start_afresh();
  steps_ = 0;
  WaitingQueue earlier = std::exchange(waiting_, WaitingQueue(pipeline.context_tokens));
  while (const auto id = earlier.eldest()) enqueue(earlier.take(*id));
}

void Scheduler::end_epoch() {
  start_afresh();
  in_flight_.clear();
  epoch_.reset();
}

bool Scheduler::lose_epoch(const std::string& cause) {
  std::vector<const Sequence*> struck;
  for (auto& [id, sequence] : running_) {
    const Range in_flight = tokens_in_flight(id);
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

// One that lacks a page waits for the others, which must therefore go on.
const Sequence* Scheduler::eldest_suspect() const {
  for (const auto& [id, sequence] : running_) {
    if (sequence.suspicion.is_suspect() && !sequence.lacks_page()) return &sequence;
  }
  return nullptr;
}

// Forgets all that the workers hold.
void Scheduler::start_afresh() {
  while (!running_.empty()) suspend(running_.begin());
  while (!leaving_.empty()) dismiss(leaving_.begin());
  cache_ = PrefixCache(pipeline_);
  slots_ = IdPool(pipeline_.capacity.slots);
  sample_requests_ = SampleRequests(pipeline_.capacity.slots);
}

std::vector<RequestEvent> Scheduler::take_events() { return std::exchange(events_, {}); }

std::vector<MaskRequest> Scheduler::take_mask_requests() {
  if (epoch_) allot();
  std::erase_if(mask_requests_,
                [&](const MaskRequest& each) { return find(each.request) == nullptr; });
  return std::exchange(mask_requests_, {});
}

SchedulerStats Scheduler::stats() const {
  uint32_t longest = waiting_.longest();
  for (const auto& [id, sequence] : running_) longest = std::max(longest, sequence.length());
  return {.running_requests = static_cast<uint32_t>(running_.size()),
          .waiting_requests = static_cast<uint32_t>(waiting_.size()),
          .used_pages = cache_.held_pages(),
          .used_slots = slots_.used(),
          .steps_in_flight = static_cast<uint32_t>(in_flight_.size()),
          .longest_sequence = longest,
          .preemptions = preemptions_,
          .cached_pages = cache_.idle_pages(),
          .snapshots = cache_.used_snapshots()};
}

Sequence* Scheduler::find(RequestId id) {
  const auto running = running_.find(id);
  return running != running_.end() ? &running->second : waiting_.find(id);
}

// How far it can go in this epoch.
uint32_t Scheduler::final_length(const Sequence& sequence) const {
  return std::min(sequence.full_length(), pipeline_.context_tokens);
}

bool Scheduler::has_outgrown(const Sequence& sequence) const {
  return sequence.length() >= pipeline_.context_tokens;
}

// For a sequence that is new to this epoch. Its context never shrinks, so only a prompt can be too
// long for it. Between epochs it is not judged, since the next may have more.
void Scheduler::enqueue(Sequences::node_type node) {
  Sequence& sequence = node.mapped();
  sequence.last_step = 0;
  sequence.context = std::max(sequence.context, full_context_);
  if (!epoch_ || sequence.length() < sequence.context) return waiting_.add(std::move(node));
  std::string cause =
      concat("a prompt of ", sequence.length(),
             " tokens leaves no room for an answer in a context of ", sequence.context);
  events_.push_back({sequence.id, {.finish = FinishReason::kFailed, .error = std::move(cause)}});
}

void Scheduler::finish(RequestId id, GenerationEvent last) {
  if (auto running = running_.extract(id)) {
    const auto leaving = leaving_.insert(std::move(running)).position;
    if (!leaving->second.lease.tenant || !is_in_flight(id)) dismiss(leaving);
    waiting_.reconsider();
  } else if (waiting_.take(id).empty()) {
    return;
  }
  events_.push_back({id, std::move(last)});
}

void Scheduler::fail_request(RequestId id, std::string cause) {
  finish(id, {.finish = FinishReason::kFailed, .error = std::move(cause)});
}

void Scheduler::ask_for_masks(Sequence& sequence) {
  if (!sequence.lacks_mask()) return;
  mask_requests_.push_back({sequence.id,
                            sequence.request.constraint,
                            {sequence.tokens.begin() + sequence.matched, sequence.tokens.end()},
                            guesses_to_mask(sequence)});
  sequence.matched = sequence.length();
}

}  // namespace shoal
