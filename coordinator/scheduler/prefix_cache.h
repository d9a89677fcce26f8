// Which pages and snapshots the workers hold, and of which tokens.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <tuple>
#include <vector>

#include "coordinator/scheduler/id_pool.h"
#include "coordinator/scheduler/pipeline.h"
#include "engine/ops/batch.h"

namespace shoal {

// Why a snapshot is kept, in rising order of how likely it is to be needed.
enum class SnapshotUse : uint8_t {
  kSpare,     // it only bounds what an edit costs
  kLandmark,  // its conversation is expected to go on from here, until that has gone past
  kFork,      // several prompts go on from here
};

// Owns the pool of KV pages and the snapshots. Pages form a tree for each tenant, in which a path
// spells the tokens that its pages cache. A page stays there when its last holder lets go, until
// the pool needs it. A recurrent model can go on only from a snapshot, which hangs on the page of
// the last token that it has seen.
//
// Only what the workers have confirmed enters the tree. Anything that is given up may go into the
// very next step, even while earlier steps that use it are in flight: each stage has its own copy,
// and runs those steps first.
class PrefixCache {
 public:
  static constexpr uint32_t kNone = UINT32_MAX;

  // What one sequence holds. Only the cache changes it.
  struct Lease {
    std::optional<uint32_t> tenant;  // with none, it shares nothing and leaves nothing
    std::vector<uint32_t> pages;
    uint32_t kept = 0;                       // how many of its tokens are in the tree
    std::vector<SnapshotPoint> unconfirmed;  // snapshots beyond those, in ascending order
    uint32_t last_snapshot = 0;              // the position of the latest taken or restored
    uint32_t origin = kNone;                 // the first page that it reused, shared or copied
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

  // False for a recurrent model with no room for snapshots.
  bool can_reuse() const { return !has_slot_state_ || snapshot_ids_.size() != 0; }
  uint32_t held_pages() const { return page_ids_.used() - idle_pages_; }
  uint32_t idle_pages() const { return idle_pages_; }
  uint32_t used_snapshots() const { return snapshot_ids_.used(); }
  bool has_page() const { return held_pages() < page_ids_.size(); }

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

  // Snapshots: snapshots.cc.

  // Sets one aside for a segment to fill, unless all the others are worth more.
  std::optional<SnapshotPoint> reserve(Lease& lease, uint32_t position, SnapshotUse use);
  // Takes a landmark of the state in `slot`, which is at a `position` among the kept tokens.
  void save(Lease& lease, uint32_t slot, uint32_t position);
  // A prompt has passed the snapshots of `match`. Only those at most `slack` tokens before one of
  // its `landmarks` are still of use to its conversation.
  void pass(const Match& match, std::span<const uint32_t> landmarks, uint32_t slack);

  // For the next step.
  std::vector<CacheCommand> take_commands();

 private:
  // Leaves that are of no use go first, and then those that have been idle for longest.
  using Rank = std::tuple<bool, uint64_t, uint32_t>;

  struct Page {
    std::vector<Token> tokens;  // empty unless it is in the tree; if it is not full, a leaf
    uint32_t tenant = 0;
    uint32_t parent = kNone;
    std::vector<uint32_t> children;
    std::vector<uint32_t> snapshots;
    uint32_t holders = 0;  // each of which holds its ancestors too
    uint64_t last_held = 0;
    std::optional<Rank> rank;  // while it is a leaf that nobody holds
  };

  struct Snapshot {
    uint32_t page = kNone;  // while it is free or unconfirmed
    uint32_t position = 0;
    SnapshotUse use = SnapshotUse::kSpare;
    bool restored = false;
    uint64_t last_used = 0;
  };

  std::vector<uint32_t>& siblings_of(const Page& page);
  void hold(uint32_t id);
  void let_go(uint32_t id);
  void rank(uint32_t id);
  void evict(uint32_t id);
  void enter(Lease& lease, uint32_t index);
  void merge_with_twin(Lease& lease, uint32_t index);

  void restore(uint32_t id, uint32_t slot);
  void attach(uint32_t id, uint32_t page);
  void move_snapshots(uint32_t from, uint32_t to, uint32_t end);
  void detach(uint32_t id);
  void discard(uint32_t id);
  double worth_of(const Snapshot& snapshot) const;

  bool has_slot_state_ = false;
  IdPool page_ids_;
  IdPool snapshot_ids_;
  std::vector<Page> pages_;
  std::vector<Snapshot> snapshots_;
  std::map<uint32_t, std::vector<uint32_t>> first_pages_;  // by tenant
  std::set<Rank> idle_leaves_;
  uint32_t idle_pages_ = 0;
  uint64_t clock_ = 0;  // leases opened
  std::vector<CacheCommand> commands_;
};

// How many tokens both begin with.
uint32_t common_length(std::span<const Token> one, std::span<const Token> other);

}  // namespace shoal
