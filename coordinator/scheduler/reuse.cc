// What a sequence takes from the prefix cache, and where it leaves snapshots for others.
#include <algorithm>
#include <ranges>
#include <span>

#include "coordinator/scheduler/scheduler.h"

namespace shoal {
namespace {

// A snapshot serves for this many tokens after it, too.
constexpr uint32_t kSlackTokens = 8;
// To save fewer tokens than this, nobody waits and no snapshot is taken where prompts part.
constexpr uint32_t kWorthwhileTokens = 32;
constexpr uint32_t kSnapshotInterval = 2048;
// A prompt's ordinary boundaries get at most this part of the snapshots.
constexpr uint32_t kBoundaryShareDivisor = 4;

// The last token must be computed, for its logits.
std::span<const Token> reusable_tokens(const Sequence& sequence) {
  return std::span(sequence.tokens).first(sequence.first_output());
}

// In ascending order. Where no boundary is near the prompt's end, that end is one.
std::vector<uint32_t> landmarks_of(const Sequence& sequence) {
  std::vector<uint32_t> positions;
  for (const Boundary& boundary : sequence.request.boundaries) {
    if (boundary.landmark) positions.push_back(boundary.position);
  }
  const uint32_t end = sequence.prompt_tokens - 1;
  if (positions.empty() || positions.back() + 2 * kSlackTokens < end) positions.push_back(end);
  return positions;
}

// Leaves it out if the last one that was taken or one that is planned is near enough before it.
void plan_snapshot(Sequence& sequence, uint32_t position, SnapshotUse use) {
  if (position <= std::max(sequence.sent, sequence.lease.last_snapshot + kSlackTokens)) return;
  auto& planned = sequence.planned_snapshots;
  const auto near = planned.lower_bound(position - kSlackTokens);
  SnapshotUse& entry =
      near != planned.end() && near->first <= position ? near->second : planned[position];
  entry = std::max(entry, use);
}

// How many of its first `tokens` others will be able to reuse, by what it has done and planned.
uint32_t promised_by(const Sequence& leader, uint32_t tokens) {
  uint32_t promised = 0;
  for (const SnapshotPoint& point : leader.lease.unconfirmed) {
    if (point.position <= tokens) promised = point.position;
  }
  for (const auto& [position, use] : leader.planned_snapshots) {
    if (position <= tokens) promised = position;
  }
  return promised;
}

}  // namespace

PrefixCache::Match Scheduler::find_prefix(const Sequence& sequence) const {
  return cache_.find(sequence.request.tenant, reusable_tokens(sequence));
}

// Whether a running sequence is about to compute much more of its tokens than the cache has. That
// one is told to leave a snapshot where they part.
bool Scheduler::follows_another(const Sequence& sequence, uint32_t reusable) {
  if (!sequence.request.tenant) return false;
  for (auto& [id, leader] : running_) {
    const uint32_t settled_end = leader.length() - 1;
    if (leader.lease.tenant != sequence.request.tenant) continue;
    if (leader.lease.kept >= settled_end) continue;
    uint32_t shared =
        std::min(settled_end, common_length(leader.tokens, reusable_tokens(sequence)));
    if (shared < reusable + kWorthwhileTokens) continue;
    if (pipeline_.has_slot_state) {
      plan_snapshot(leader, shared, SnapshotUse::kFork);
      shared = promised_by(leader, shared);
    }
    if (shared < reusable + kWorthwhileTokens || shared <= leader.lease.kept) continue;
    leader.awaited = std::max(leader.awaited, shared);
    leader.first_awaited = std::min(leader.first_awaited, shared);
    return true;
  }
  return false;
}

void Scheduler::reuse_prefix(Sequence& sequence, const PrefixCache::Match& match) {
  const std::vector<uint32_t> landmarks = landmarks_of(sequence);
  cache_.pass(match, landmarks, kSlackTokens);
  sequence.lease = cache_.open(sequence.request.tenant, match, sequence.slot);
  sequence.reused = sequence.sent = sequence.settled = match.reusable;
  if (!pipeline_.has_slot_state || !sequence.lease.tenant) return;

  for (const uint32_t position : landmarks) {
    plan_snapshot(sequence, position, SnapshotUse::kLandmark);
  }
  // The later a message, the likelier it is to be edited.
  const uint32_t most = pipeline_.capacity.snapshots / kBoundaryShareDivisor;
  for (const Boundary& boundary :
       sequence.request.boundaries | std::views::reverse | std::views::take(most)) {
    plan_snapshot(sequence, boundary.position, SnapshotUse::kSpare);
  }
  if (match.common >= match.reusable + kWorthwhileTokens) {
    plan_snapshot(sequence, match.common, SnapshotUse::kFork);
  }
}

// For a segment whose tokens up to `end` are no guesses.
std::vector<SnapshotPoint> Scheduler::reserve_snapshots(Sequence& sequence, uint32_t end) {
  std::vector<SnapshotPoint> points;
  const auto reserve = [&](uint32_t position, SnapshotUse use) {
    if (const auto point = cache_.reserve(sequence.lease, position, use)) points.push_back(*point);
  };
  auto& planned = sequence.planned_snapshots;
  for (; !planned.empty() && planned.begin()->first <= end; planned.erase(planned.begin())) {
    reserve(planned.begin()->first, planned.begin()->second);
  }
  // One that was refused is asked for again on each new page, with more to be said for it.
  if (end >= sequence.lease.last_snapshot + kSnapshotInterval &&
      end / kPageTokens > sequence.sent / kPageTokens) {
    reserve(end, SnapshotUse::kSpare);
  }
  return points;
}

// A tool's result, or the request itself after a preemption, goes on from where it stopped.
void Scheduler::save_last_state(Sequence& sequence) {
  PrefixCache::Lease& lease = sequence.lease;
  if (sequence.settled <= lease.kept && sequence.settled > lease.last_snapshot + kSlackTokens) {
    cache_.save(lease, sequence.slot, sequence.settled);
  }
}

}  // namespace shoal
