// Which pages and snapshots the workers hold, and of which tokens.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "coordinator/scheduler/page_tree.h"
#include "coordinator/scheduler/pipeline.h"
#include "coordinator/scheduler/snapshot_pool.h"
#include "engine/ops/batch.h"

namespace shoal {

// Owns the pages and the snapshots, lends them to sequences, and finds how much of a new sequence
// they hold already. With slot state, a sequence can go on only from a snapshot. One thread at a
// time may call.
//
// Only what the workers have confirmed enters the tree. Anything that is given up may go into the
// very next step, even while earlier steps that use it are in flight: each stage has its own copy,
// and runs those steps first.
class PrefixCache {
 public:
  // What one sequence holds. Only the cache changes it.
  struct Lease {
    std::optional<uint32_t> tenant;  // with none, it shares nothing and leaves nothing
    std::vector<uint32_t> pages;
    uint32_t kept = 0;                       // how many of its tokens are in the tree
    std::vector<SnapshotPoint> unconfirmed;  // snapshots beyond those, in ascending order
    uint32_t last_snapshot = 0;              // the position of the latest taken or restored
    uint32_t origin = kNoPage;               // the first page that it reused, shared or copied
  };

  // Valid until the cache changes.
  struct Match {
    uint32_t common = 0;              // tokens that the tree has too
    uint32_t reusable = 0;            // those of them that need not be computed again
    std::vector<uint32_t> pages;      // of the reusable tokens; the last may go on with others
    std::vector<uint32_t> snapshots;  // all among those tokens, in ascending order
  };

  PrefixCache() = default;
  explicit PrefixCache(const Pipeline& pipeline);

  uint32_t held_pages() const { return pages_.held_pages(); }
  uint32_t idle_pages() const { return pages_.idle_pages(); }
  uint32_t used_snapshots() const { return snapshots_.used(); }
  bool has_page() const { return pages_.has_page(); }

  Match find(std::optional<uint32_t> tenant, std::span<const Token> tokens) const;
  // How many of the pages that `open` would share are held already.
  uint32_t held_among(const Match& match) const;

  // Readies `slot` to go on from the reusable tokens. The pool must have room for their pages.
  Lease open(std::optional<uint32_t> tenant, const Match& match, uint32_t slot);
  // Needs `has_page()`.
  void add_page(Lease& lease);
  // The workers have computed these first tokens of the sequence, and its snapshots among them.
  void keep(Lease& lease, std::span<const Token> tokens);
  // Nothing that shares a page with the lease is found again.
  void condemn(const Lease& lease);
  void close(Lease& lease);

  // Sets a snapshot aside for a segment to fill, unless all the others are worth more.
  std::optional<SnapshotPoint> reserve(Lease& lease, uint32_t position, SnapshotUse use);
  // Takes a landmark of the state in `slot`, which is at a `position` among the kept tokens.
  void save(Lease& lease, uint32_t slot, uint32_t position);
  // A prompt has passed the snapshots of `match`. Only those at most `slack` tokens before one of
  // its `landmarks` are still of use to its conversation.
  void pass(const Match& match, std::span<const uint32_t> landmarks, uint32_t slack);

  // For the next step.
  std::vector<CacheCommand> take_commands();

 private:
  void inherit_snapshots(uint32_t tenant, uint32_t page, uint32_t first_position);
  void merge_with_twin(Lease& lease, uint32_t index);
  void attach(const Lease& lease, const SnapshotPoint& point);
  void note_snapshots_of(uint32_t page);

  bool has_slot_state_ = false;
  PageTree pages_;
  SnapshotPool snapshots_;
  uint64_t clock_ = 0;  // leases opened
  std::vector<CacheCommand> commands_;
};

// How many tokens both begin with.
uint32_t common_length(std::span<const Token> one, std::span<const Token> other);

}  // namespace shoal
