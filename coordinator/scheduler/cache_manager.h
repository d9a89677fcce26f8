// What a sequence takes from the workers' caches, and what it leaves there for others.
#pragma once

#include <cstdint>
#include <vector>

#include "coordinator/scheduler/id_pool.h"
#include "coordinator/scheduler/pipeline.h"
#include "coordinator/scheduler/prefix_cache.h"
#include "coordinator/scheduler/sequence.h"
#include "engine/ops/batch.h"

namespace shoal {

// Owns the slots and the prefix cache. It gives a sequence its slot and pages, and decides where
// snapshots of it are taken. Which sequence gets them is for `Admission` to decide. A new one takes
// the workers to hold nothing. One thread at a time may call.
class CacheManager {
 public:
  // To save fewer tokens than this, nobody waits and no snapshot is taken where prompts part.
  static constexpr uint32_t kWorthwhileTokens = 32;

  CacheManager() = default;
  explicit CacheManager(const Pipeline& pipeline);

  bool has_slot() const { return !slots_.exhausted(); }
  bool has_page() const { return prefixes_.has_page(); }
  uint32_t used_slots() const { return slots_.used(); }
  const PrefixCache& prefixes() const { return prefixes_; }

  PrefixCache::Match find_prefix(const Sequence& sequence) const;
  // Another sequence shares the first `tokens` of a running one. Plans a snapshot there if that is
  // needed, and returns how many of them the other can count on reusing.
  uint32_t promise_prefix(Sequence& leader, uint32_t tokens) const;

  // Gives it a slot and pages for all its tokens, to go on from the end of `match`. There must be
  // room for them.
  void allocate(Sequence& sequence, const PrefixCache::Match& match);
  // Adds pages for its first `tokens`, as far as there are any to be had without preempting.
  // Returns how many of those tokens then have room.
  uint32_t extend(Sequence& sequence, uint32_t tokens);
  // The snapshots for its next segment to take, whose tokens up to `end` are no guesses.
  std::vector<SnapshotPoint> reserve_snapshots(Sequence& sequence, uint32_t end);
  // The workers have computed its segment that ends at `end`, so others may reuse it.
  void confirm(Sequence& sequence, uint32_t end);
  // One of its segments has failed. Abandons the others, and keeps nothing that may be spoiled.
  void distrust(Sequence& sequence);
  // Takes its slot and pages back, and abandons its segments in flight. What has been confirmed
  // stays in the prefix cache.
  void release(Sequence& sequence);

  // For the next step.
  std::vector<CacheCommand> take_commands() { return prefixes_.take_commands(); }

 private:
  bool has_slot_state_ = false;
  uint32_t most_boundary_snapshots_ = 0;  // for one prompt
  IdPool slots_;
  PrefixCache prefixes_;
};

}  // namespace shoal
