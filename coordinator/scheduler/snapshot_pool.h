// The snapshots of slot state, and which of them are worth keeping. They are far scarcer than
// pages: one takes as much memory as thousands of tokens of KV cache.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "coordinator/scheduler/id_pool.h"
#include "coordinator/scheduler/page_tree.h"

namespace shoal {

// Why a snapshot is kept, in rising order of how likely it is to be needed.
enum class SnapshotUse : uint8_t {
  kSpare,     // it only bounds what an edit costs
  kLandmark,  // its conversation is expected to go on from here, until that has gone past
  kFork,      // several prompts go on from here
};

// Owns the snapshots. One is taken for a segment to fill, and once the workers have confirmed it,
// it is attached to the page of the last token that it has seen. `now` is any count that never
// falls. One thread at a time may call.
class SnapshotPool {
 public:
  SnapshotPool() = default;
  SnapshotPool(uint32_t snapshots, uint32_t pages)
      : ids_(snapshots), snapshots_(snapshots), by_page_(pages) {}

  uint32_t size() const { return ids_.size(); }
  uint32_t used() const { return ids_.used(); }
  bool exhausted() const { return ids_.exhausted(); }

  uint32_t position(uint32_t id) const { return snapshots_[id].position; }
  uint32_t page(uint32_t id) const { return snapshots_[id].page; }
  std::span<const uint32_t> on_page(uint32_t page) const { return by_page_[page]; }

  // The attached snapshot that should make way for a new one, `gap` tokens after the last of its
  // sequence. None if all are worth more than the new one.
  std::optional<uint32_t> victim_for(SnapshotUse use, uint32_t gap, const PageTree& tree,
                                     uint64_t now) const;

  // Needs `!exhausted()`.
  uint32_t take(uint32_t position, SnapshotUse use, uint64_t now);
  // Frees it, attached or not.
  void discard(uint32_t id);
  void discard_on_page(uint32_t page);
  // If the page already has one at the same position, that one stays and this one is freed.
  void attach(uint32_t id, uint32_t page);
  // Attaches to the page `to` those of the page `from` that have seen at most `most_tokens`.
  void move(uint32_t from, uint32_t to, uint32_t most_tokens);

  void note_restored(uint32_t id, uint64_t now);
  // A prompt has gone past it, and either has a landmark there or has no more use for it.
  void note_passed(uint32_t id, bool is_landmark, uint64_t now);

 private:
  struct Snapshot {
    uint32_t page = kNoPage;  // unless it is attached
    uint32_t position = 0;
    SnapshotUse use = SnapshotUse::kSpare;
    bool restored = false;
    uint64_t last_used = 0;
  };

  uint32_t gap_before(const Snapshot& snapshot, const PageTree& tree) const;
  void detach(uint32_t id);

  IdPool ids_;
  std::vector<Snapshot> snapshots_;
  std::vector<std::vector<uint32_t>> by_page_;
};

}  // namespace shoal
