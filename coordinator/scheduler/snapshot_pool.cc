#include "coordinator/scheduler/snapshot_pool.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace shoal {
namespace {

// In tokens that a snapshot is expected to save. `gap` is back to the one before it.
double snapshot_worth(SnapshotUse use, uint32_t gap, uint64_t age) {
  // Even with a short gap, a landmark outlives the spare snapshots of some requests after it.
  constexpr double kLandmarkBonus = 1024;
  constexpr double kLandmarkOdds = 16;
  const double saved = use == SnapshotUse::kSpare ? gap : kLandmarkOdds * (gap + kLandmarkBonus);
  return saved / static_cast<double>(age + 1);
}

}  // namespace

std::optional<uint32_t> SnapshotPool::victim_for(SnapshotUse use, uint32_t gap,
                                                 const PageTree& tree, uint64_t now) const {
  // What a conversation needs next always displaces something.
  double least = use == SnapshotUse::kSpare ? snapshot_worth(use, gap, 0) : HUGE_VAL;
  std::optional<uint32_t> victim;
  for (uint32_t id = 0; id < snapshots_.size(); ++id) {
    const Snapshot& snapshot = snapshots_[id];
    if (snapshot.page == kNoPage) continue;
    const double worth =
        snapshot_worth(snapshot.use, gap_before(snapshot, tree), now - snapshot.last_used);
    if (worth < least) victim = id;
    least = std::min(least, worth);
  }
  return victim;
}

uint32_t SnapshotPool::take(uint32_t position, SnapshotUse use, uint64_t now) {
  const uint32_t id = ids_.take();
  snapshots_[id] = {.position = position, .use = use, .last_used = now};
  return id;
}

void SnapshotPool::discard(uint32_t id) {
  if (snapshots_[id].page != kNoPage) detach(id);
  ids_.give_back(id);
}

void SnapshotPool::discard_on_page(uint32_t page) {
  while (!by_page_[page].empty()) discard(by_page_[page].back());
}

void SnapshotPool::attach(uint32_t id, uint32_t page) {
  Snapshot& snapshot = snapshots_[id];
  for (const uint32_t other : by_page_[page]) {
    Snapshot& elder = snapshots_[other];
    if (elder.position != snapshot.position) continue;
    elder.use = std::max(elder.use, snapshot.use);
    elder.last_used = std::max(elder.last_used, snapshot.last_used);
    return discard(id);
  }
  snapshot.page = page;
  by_page_[page].push_back(id);
}

void SnapshotPool::move(uint32_t from, uint32_t to, uint32_t most_tokens) {
  for (const uint32_t id : std::vector(by_page_[from])) {
    if (snapshots_[id].position > most_tokens) continue;
    detach(id);
    attach(id, to);
  }
}

// One that is restored a second time is where several prompts part.
void SnapshotPool::note_restored(uint32_t id, uint64_t now) {
  Snapshot& snapshot = snapshots_[id];
  if (snapshot.restored) snapshot.use = SnapshotUse::kFork;
  snapshot.restored = true;
  snapshot.last_used = now;
}

void SnapshotPool::note_passed(uint32_t id, bool is_landmark, uint64_t now) {
  Snapshot& snapshot = snapshots_[id];
  if (is_landmark) snapshot.last_used = now;
  if (snapshot.use == SnapshotUse::kFork) return;
  snapshot.use = is_landmark ? SnapshotUse::kLandmark : SnapshotUse::kSpare;
}

// A gap widens when a neighbour goes, so a long prompt's snapshots thin out evenly.
uint32_t SnapshotPool::gap_before(const Snapshot& snapshot, const PageTree& tree) const {
  uint32_t before = 0;
  for (uint32_t page = snapshot.page; page != kNoPage && before == 0; page = tree.parent(page)) {
    for (const uint32_t other : by_page_[page]) {
      if (position(other) < snapshot.position) before = std::max(before, position(other));
    }
  }
  return snapshot.position - before;
}

void SnapshotPool::detach(uint32_t id) {
  std::erase(by_page_[std::exchange(snapshots_[id].page, kNoPage)], id);
}

}  // namespace shoal
