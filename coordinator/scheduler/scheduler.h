// Continuous batching, as a state machine with no threads, clocks or sockets.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "coordinator/scheduler/generation.h"
#include "coordinator/scheduler/id_pool.h"
#include "coordinator/scheduler/pipeline.h"
#include "coordinator/scheduler/prefix_cache.h"
#include "coordinator/scheduler/sample_requests.h"
#include "coordinator/scheduler/sequence.h"
#include "coordinator/scheduler/step.h"
#include "coordinator/scheduler/waiting_queue.h"

namespace shoal {

struct RequestEvent {
  RequestId request = 0;
  GenerationEvent event;
};

// A request with a constraint needs a mask before each of its tokens.
struct MaskRequest {
  RequestId request = 0;
  std::shared_ptr<const Constraint> constraint;
  std::vector<Token> tokens;   // since it last asked; none at the start of the reply
  std::vector<Token> guesses;  // at what follows, which need masks too
};

struct SchedulerStats {
  uint32_t running_requests = 0;  // each holds a slot
  uint32_t waiting_requests = 0;
  uint32_t used_pages = 0;
  uint32_t used_slots = 0;
  uint32_t steps_in_flight = 0;
  uint32_t longest_sequence = 0;  // in tokens, running or waiting
  uint64_t preemptions = 0;
  uint32_t cached_pages = 0;  // that no request holds
  uint32_t snapshots = 0;
};

// Owns every live sequence's tokens, and decides which pages and slot cache them on the workers.
// After telling it anything, serve `take_mask_requests()`, send each `next_step()` until there is
// none, then deliver `take_events()`. One thread at a time may call, and no method throws unless
// memory runs out. Only `begin_epoch` takes time for the requests that go on waiting.
class Scheduler {
 public:
  explicit Scheduler(uint32_t vocabulary) : vocabulary_(vocabulary) {}

  // Ids never repeat, and the lower goes first. Outside an epoch the request waits for one. If it
  // throws std::bad_alloc, the scheduler is as it was, and the request will have no events.
  void submit(RequestId id, GenerationRequest request);
  // These do nothing if the request has finished.
  void cancel(RequestId id);
  void fail_request(RequestId id, std::string cause);
  // Answers a MaskRequest, until when its request is in no step: the next token's mask, and then
  // those along any number of the guesses. They hold through any replay.
  void set_masks(RequestId id, std::vector<TokenMask> masks);
  // Fails every live request.
  void fail_all(const std::string& cause);
  // Fails those of at least this length that have outgrown this epoch's context, and wait for a
  // larger one. Between epochs it fails none, since the next may have more.
  void fail_outgrown(uint32_t least_length, const std::string& cause);

  // The workers are ready, with caches that hold nothing of use: every live sequence is replayed
  // from its tokens. Ends the current epoch, if there is one. Epochs never repeat.
  // `full_context` is more than the pipeline's while workers are missing. A request may use the
  // largest full context of its life: if it outgrows the pipeline's before that, it waits.
  void begin_epoch(uint64_t epoch, const Pipeline& pipeline, uint32_t full_context = 0);
  // The steps in flight are lost, and there are no more until the next epoch.
  void end_epoch();
  // The same after a fault. A request that keeps being in flight at one may be its cause: it is
  // replayed alone, and fails if the faults keep to one place in it. Returns whether one failed.
  bool lose_epoch(const std::string& cause);

  // Every step must be answered by one of these, or by the end of its epoch. Answers take effect
  // in the steps' order however they arrive, and stale or repeated ones are dropped.
  void step_done(uint64_t epoch, uint64_t number, std::vector<RowResult> rows,
                 SpoiledSegments spoiled = {});
  // Fails the requests that had tokens in the step. Only some stages may have carried out its
  // commands, so nothing that they hold is trusted, and the other requests are replayed.
  void step_failed(uint64_t epoch, uint64_t number, const std::string& cause);

  std::optional<Step> next_step();
  std::vector<RequestEvent> take_events();
  // A request needs no mask while it is queued, so this first starts those that can start.
  std::vector<MaskRequest> take_mask_requests();

  SchedulerStats stats() const;

 private:
  // A segment of a step in flight.
  struct Member {
    RequestId id = 0;
    uint32_t first = 0;
    uint32_t end = 0;
    uint32_t outputs = 0;
    bool live = true;  // until its sequence is suspended, or a guess before it proves wrong
  };

  struct StepInFlight {
    uint64_t number = 0;
    std::vector<Member> members;
    uint32_t outputs = 0;
    bool answered = false;
    std::optional<std::string> failure;
    std::vector<RowResult> rows;
    SpoiledSegments spoiled;
  };

  // Requests.
  Sequence* find(RequestId id);
  uint32_t final_length(const Sequence& sequence) const;
  bool has_outgrown(const Sequence& sequence) const;
  void enqueue(Sequences::node_type node);
  void finish(RequestId id, GenerationEvent last);
  void ask_for_masks(Sequence& sequence);
  void start_afresh();
  const Sequence* eldest_suspect() const;

  // What comes back: answers.cc.
  StepInFlight* find_unanswered(uint64_t epoch, uint64_t number);
  void apply_answers();
  void apply(const Member& member, std::span<RowResult> rows, std::string error);
  std::optional<GenerationEvent> accept(Sequence& sequence, RowResult row);
  Range tokens_in_flight(RequestId id) const;
  bool is_in_flight(RequestId id) const { return !tokens_in_flight(id).empty(); }
  void disregard_flight(RequestId id);

  // Pages and slots: admission.cc.
  uint64_t pages_wanted(const Sequence& sequence, uint32_t horizon) const;
  void allot();
  void admit();
  void start(RequestId id, const PrefixCache::Match& match);
  void grow();
  void suspend(Sequences::iterator running);
  void release(Sequence& sequence);
  void dismiss(Sequences::iterator leaving);

  // The prefix cache: reuse.cc.
  PrefixCache::Match find_prefix(const Sequence& sequence) const;
  bool follows_another(const Sequence& sequence, uint32_t reusable);
  void reuse_prefix(Sequence& sequence, const PrefixCache::Match& match);
  std::vector<SnapshotPoint> reserve_snapshots(Sequence& sequence, uint32_t end);
  void save_last_state(Sequence& sequence);

  // Filling a step: batching.cc.
  uint32_t count_streams(const Sequence* suspect) const;
  void add_streams(Step& step, std::vector<Sequence*> ready, bool prompts_wait);
  void add_prompts(Step& step, std::vector<Sequence*> prompts);
  void add_segment(Step& step, Sequence& sequence, uint32_t length);

  // Speculation: drafting.cc.
  DraftPrice draft_price(const Sequence& sequence) const;
  uint32_t pieces_for_each() const;
  uint32_t piece_guesses(const Sequence& sequence, uint32_t first) const;
  uint32_t usable_guesses(const Sequence& sequence) const;
  bool may_run_ahead(const Sequence& sequence) const;
  void add_stream(Step& step, Sequence& sequence, uint32_t spare_rows);
  uint32_t make_room(Sequence& sequence, uint32_t end);
  uint32_t head_guesses(Sequence& sequence, uint32_t end);
  std::vector<Token> guesses_to_mask(const Sequence& sequence) const;

  uint32_t vocabulary_;
  std::optional<uint64_t> epoch_;
  Pipeline pipeline_;
  uint32_t full_context_ = 0;
  PrefixCache cache_;
  IdPool slots_;
  SampleRequests sample_requests_;
  WaitingQueue waiting_;
  Sequences running_;
  Sequences leaving_;     // cancelled, and holding on so that their steps in flight are kept
  uint32_t streams_ = 0;  // as of the last try for a step
  std::deque<StepInFlight> in_flight_;
  uint64_t steps_ = 0;  // made in this epoch
  uint64_t preemptions_ = 0;
  std::vector<RequestEvent> events_;
  std::vector<MaskRequest> mask_requests_;
};

}  // namespace shoal
