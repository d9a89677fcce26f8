// Continuous batching, as a state machine with no threads, clocks or sockets.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "coordinator/scheduler/admission.h"
#include "coordinator/scheduler/answers.h"
#include "coordinator/scheduler/batcher.h"
#include "coordinator/scheduler/cache_manager.h"
#include "coordinator/scheduler/generation.h"
#include "coordinator/scheduler/pipeline.h"
#include "coordinator/scheduler/sequence.h"
#include "coordinator/scheduler/step.h"
#include "coordinator/scheduler/steps_in_flight.h"

namespace shoal {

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
  // Its sequences refer to its odds.
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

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
  // Replaces the pipeline's, for the rest of the epoch.
  void set_costs(const ChunkCosts& chunks, const DraftCosts& drafts);
  // The steps in flight are lost, and there are no more until the next epoch.
  void end_epoch();
  // The same after a fault. A request that keeps being in flight at one may be its cause: it is
  // replayed alone, and fails if the faults keep to one place in it. Returns whether one failed.
  bool lose_epoch(const std::string& cause);

  // Every step must be answered by one of these, or by the end of its epoch. Answers take effect
  // in the steps' order however they arrive, and stale or repeated ones are dropped. But a step
  // with `urgent_guesses` may be answered again with the rest of its guesses.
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
  // The token that the latest step of one segment has given its sequence.
  struct LoneDraw {
    uint64_t step = 0;
    RequestId request = 0;
    uint32_t length = 0;  // of the sequence, with that token
  };

  void enqueue(Sequences::node_type node);
  void finish(RequestId id, GenerationEvent last);
  void allot();
  void ask_for_masks(Sequence& sequence);
  void forget_workers_state();

  void apply_answered_steps();
  Sequence* find_awaiting(const SentSegment& segment, uint64_t step);
  void apply(Sequence& sequence, const SegmentAnswer& answer);
  void note_lone_draw(uint64_t step, RequestId id, uint32_t length_before);
  void take_late_guesses(const LoneDraw& draw, std::span<RowResult> rows);
  void update_cache(Sequence& sequence, uint32_t end, bool sound);

  uint32_t vocabulary_;
  std::optional<uint64_t> epoch_;
  Pipeline pipeline_;
  uint32_t full_context_ = 0;
  // By API key, for its next sequence to start from. They say something of its texts, so each has
  // its own.
  std::map<uint32_t, DraftOdds> draft_odds_;

  Admission admission_;      // the sequences, and which of them run
  CacheManager cache_;       // their slots, pages and snapshots
  Batcher batcher_;          // what goes into a step
  StepsInFlight in_flight_;  // the steps that have yet to take effect
  std::optional<LoneDraw> lone_draw_;

  std::vector<RequestEvent> events_;
  std::vector<MaskRequest> mask_requests_;
};

}  // namespace shoal
