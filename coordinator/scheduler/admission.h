// Who holds pages and slots. The eldest sequence is never preempted and the pool holds any one
// sequence, so the eldest always advances and every request gets its turn as the eldest. One that
// has outgrown the epoch's context is left out of this order until an epoch has room for it.
//
// A waiting sequence waits only for running ones: for their pages and slots, or for a prefix that
// one is computing. Whenever one of those leaves or reaches an awaited token, admission begins
// again from the eldest. So it may look only a bounded way down the queue, and only once.
#pragma once

#include <cstdint>
#include <utility>

#include "coordinator/scheduler/cache_manager.h"
#include "coordinator/scheduler/pipeline.h"
#include "coordinator/scheduler/sequence.h"
#include "coordinator/scheduler/waiting_queue.h"

namespace shoal {

// Owns every sequence, and moves it between three states. A *waiting* one holds nothing. A
// *running* one holds a slot and pages. A *leaving* one has finished, and holds on to those until
// its segments in flight have come back for others to reuse. A sequence keeps its address through
// all of this. One thread at a time may call.
class Admission {
 public:
  const WaitingQueue& waiting() const { return waiting_; }
  const Sequences& running() const { return running_; }
  // The caller must not add or remove any.
  Sequences& running() { return running_; }
  uint64_t preemptions() const { return preemptions_; }

  // Running or waiting; null if it is neither.
  Sequence* find(RequestId id);
  // Running or leaving; null if it is neither.
  Sequence* find_holder(RequestId id);
  bool is_leaving(RequestId id) const { return leaving_.contains(id); }

  // Nothing may be running or leaving. Hands over those that wait, for the caller to add again.
  WaitingQueue begin_epoch(const Pipeline& pipeline);
  // If it cannot allocate, it throws and nothing has changed.
  void add(Sequences::node_type node) { waiting_.add(std::move(node)); }

  // Gives a page to each running sequence that has outgrown its own. Call this before `admit_next`,
  // so that those that run come before those that wait.
  void grow(CacheManager& cache);
  // Starts the eldest waiting sequence that may start, and returns it. Null if none may.
  Sequence* admit_next(CacheManager& cache);
  // More of a sequence's tokens are in the prefix cache, which others may have been waiting for.
  void note_confirmed(Sequence& sequence);

  // Sends a running sequence back to wait.
  void suspend(RequestId id, CacheManager& cache);
  // Suspends all that run, and dismisses all that are leaving.
  void release_all(CacheManager& cache);
  // Ends a running or waiting sequence. False if there is none.
  bool finish(RequestId id, CacheManager& cache);
  // Destroys a leaving sequence.
  void dismiss(RequestId id, CacheManager& cache);

 private:
  enum class Verdict : uint8_t { kStart, kPassOver, kStop };

  bool follows_another(const Sequence& sequence, uint32_t reusable, const CacheManager& cache);
  Verdict judge(const Sequence& sequence, uint32_t unshared_pages) const;
  uint64_t pages_wanted(const Sequence& sequence, uint32_t horizon) const;
  void release(Sequence& sequence, CacheManager& cache);

  uint32_t pool_pages_ = 0;
  uint32_t context_tokens_ = 0;
  WaitingQueue waiting_;
  Sequences running_;
  Sequences leaving_;
  uint64_t preemptions_ = 0;
};

}  // namespace shoal
