// Which snapshots stay. They are far scarcer than pages: one takes as much memory as thousands of
// tokens of KV cache.
#include <algorithm>
#include <cmath>
#include <utility>

#include "coordinator/scheduler/prefix_cache.h"

namespace shoal {
namespace {

// In tokens that a snapshot is expected to save. `gap` is back to the one before it.
double worth(SnapshotUse use, uint32_t gap, uint64_t age) {
  // Even with a short gap, a landmark outlives the spare snapshots of some requests after it.
  constexpr double kLandmarkBonus = 1024;
  constexpr double kLandmarkOdds = 16;
  const double saved = use == SnapshotUse::kSpare ? gap : kLandmarkOdds * (gap + kLandmarkBonus);
  return saved / static_cast<double>(age + 1);
}

}  // namespace

// A gap widens when a neighbour goes, so a long prompt's snapshots thin out evenly.
double PrefixCache::worth_of(const Snapshot& snapshot) const {
  uint32_t before = 0;
  for (uint32_t page = snapshot.page; page != kNone && before == 0; page = pages_[page].parent) {
    for (const uint32_t other : pages_[page].snapshots) {
      const uint32_t position = snapshots_[other].position;
      if (position < snapshot.position) before = std::max(before, position);
    }
  }
  return worth(snapshot.use, snapshot.position - before, clock_ - snapshot.last_used);
}

std::optional<SnapshotPoint> PrefixCache::reserve(Lease& lease, uint32_t position,
                                                  SnapshotUse use) {
  if (!has_slot_state_ || !lease.tenant) return std::nullopt;
  if (snapshot_ids_.exhausted()) {
    // What a conversation needs next always displaces something.
    double least =
        use == SnapshotUse::kSpare ? worth(use, position - lease.last_snapshot, 0) : HUGE_VAL;
    uint32_t victim = kNone;
    for (uint32_t id = 0; id < snapshots_.size(); ++id) {
      if (snapshots_[id].page == kNone) continue;
      const double own = worth_of(snapshots_[id]);
      if (own < least) victim = id;
      least = std::min(least, own);
    }
    if (victim == kNone) return std::nullopt;
    discard(victim);
  }
  const uint32_t id = snapshot_ids_.take();
  snapshots_[id] = {.position = position, .use = use, .last_used = clock_};
  lease.last_snapshot = position;
  return lease.unconfirmed.emplace_back(SnapshotPoint{position, id});
}

void PrefixCache::save(Lease& lease, uint32_t slot, uint32_t position) {
  const std::optional<SnapshotPoint> point = reserve(lease, position, SnapshotUse::kLandmark);
  if (!point) return;
  commands_.push_back({CacheCommand::Kind::kSave, slot, point->snapshot, position});
  lease.unconfirmed.pop_back();
  attach(point->snapshot, lease.pages[(position - 1) / kPageTokens]);
}

void PrefixCache::pass(const Match& match, std::span<const uint32_t> landmarks, uint32_t slack) {
  for (const uint32_t id : match.snapshots) {
    Snapshot& snapshot = snapshots_[id];
    const auto next = std::ranges::lower_bound(landmarks, snapshot.position);
    const bool serves = next != landmarks.end() && *next <= snapshot.position + slack;
    if (serves) snapshot.last_used = clock_;
    if (snapshot.use == SnapshotUse::kFork) continue;
    snapshot.use = serves ? SnapshotUse::kLandmark : SnapshotUse::kSpare;
  }
}

void PrefixCache::restore(uint32_t id, uint32_t slot) {
  Snapshot& snapshot = snapshots_[id];
  commands_.push_back({CacheCommand::Kind::kRestore, id, slot, snapshot.position});
  if (snapshot.restored) snapshot.use = SnapshotUse::kFork;
  snapshot.restored = true;
  snapshot.last_used = clock_;
}

// Of two snapshots of the same tokens, the elder stays.
void PrefixCache::attach(uint32_t id, uint32_t page) {
  Snapshot& snapshot = snapshots_[id];
  for (const uint32_t other : pages_[page].snapshots) {
    Snapshot& elder = snapshots_[other];
    if (elder.position != snapshot.position) continue;
    elder.use = std::max(elder.use, snapshot.use);
    elder.last_used = std::max(elder.last_used, snapshot.last_used);
    return snapshot_ids_.give_back(id);
  }
  snapshot.page = page;
  pages_[page].snapshots.push_back(id);
  rank(page);
}

// Those up to the position `end`.
void PrefixCache::move_snapshots(uint32_t from, uint32_t to, uint32_t end) {
  for (const uint32_t id : std::vector(pages_[from].snapshots)) {
    if (snapshots_[id].position > end) continue;
    detach(id);
    attach(id, to);
  }
}

void PrefixCache::detach(uint32_t id) {
  const uint32_t page = std::exchange(snapshots_[id].page, kNone);
  std::erase(pages_[page].snapshots, id);
  rank(page);
}

void PrefixCache::discard(uint32_t id) {
  detach(id);
  snapshot_ids_.give_back(id);
}

}  // namespace shoal
