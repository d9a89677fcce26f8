#include "coordinator/scheduler/cache_manager.h"

#include <algorithm>
#include <ranges>
#include <span>

namespace shoal {
namespace {

// A snapshot serves for this many tokens after it, too.
constexpr uint32_t kSlackTokens = 8;
constexpr uint32_t kSnapshotInterval = 2048;
// A prompt's ordinary boundaries get at most this part of the snapshots.
constexpr uint32_t kBoundaryShareDivisor = 4;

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
  if (position <= std::max(sequence.sent(), sequence.lease.last_snapshot + kSlackTokens)) return;
  auto& planned = sequence.planned_snapshots;
  const auto near = planned.lower_bound(position - kSlackTokens);
  SnapshotUse& entry =
      near != planned.end() && near->first <= position ? near->second : planned[position];
  entry = std::max(entry, use);
}

// A NaN may have lain in a failed sequence's pages since an earlier step, whose logits nobody asked
// for. But a bias can leave a row nothing to draw, as `ignore_eos` does at the end of a format, and
// that is no reason to doubt pages which have already yielded a token.
bool has_suspect_pages(const Sequence& failed) {
  return failed.request.sampling.logit_bias.empty() || failed.length() == failed.prompt_tokens;
}

}  // namespace

CacheManager::CacheManager(const Pipeline& pipeline)
    : has_slot_state_(pipeline.has_slot_state),
      most_boundary_snapshots_(pipeline.capacity.snapshots / kBoundaryShareDivisor),
      slots_(pipeline.capacity.slots),
      prefixes_(pipeline) {}

PrefixCache::Match CacheManager::find_prefix(const Sequence& sequence) const {
  return prefixes_.find(sequence.request.tenant, sequence.reusable_tokens());
}

uint32_t CacheManager::promise_prefix(Sequence& leader, uint32_t tokens) const {
  if (!has_slot_state_) return tokens;
  plan_snapshot(leader, tokens, SnapshotUse::kFork);
  uint32_t promised = 0;
  for (const SnapshotPoint& point : leader.lease.unconfirmed) {
    if (point.position <= tokens) promised = point.position;
  }
  for (const auto& [position, use] : leader.planned_snapshots) {
    if (position <= tokens) promised = position;
  }
  return promised;
}

void CacheManager::allocate(Sequence& sequence, const PrefixCache::Match& match) {
  const std::vector<uint32_t> landmarks = landmarks_of(sequence);
  prefixes_.pass(match, landmarks, kSlackTokens);
  sequence.slot = slots_.take();
  sequence.lease = prefixes_.open(sequence.request.tenant, match, sequence.slot);
  while (sequence.lacks_page()) prefixes_.add_page(sequence.lease);
  sequence.reused = match.reusable;
  sequence.progress.restart(match.reusable);
  if (!has_slot_state_ || !sequence.lease.tenant) return;

  for (const uint32_t position : landmarks) {
    plan_snapshot(sequence, position, SnapshotUse::kLandmark);
  }
  // The later a message, the likelier it is to be edited.
  for (const Boundary& boundary : sequence.request.boundaries | std::views::reverse |
                                      std::views::take(most_boundary_snapshots_)) {
    plan_snapshot(sequence, boundary.position, SnapshotUse::kSpare);
  }
  if (match.common >= match.reusable + kWorthwhileTokens) {
    plan_snapshot(sequence, match.common, SnapshotUse::kFork);
  }
}

uint32_t CacheManager::extend(Sequence& sequence, uint32_t tokens) {
  while (sequence.room() < tokens && has_page()) prefixes_.add_page(sequence.lease);
  return std::min(tokens, sequence.room());
}

std::vector<SnapshotPoint> CacheManager::reserve_snapshots(Sequence& sequence, uint32_t end) {
  std::vector<SnapshotPoint> points;
  const auto reserve = [&](uint32_t position, SnapshotUse use) {
    const auto point = prefixes_.reserve(sequence.lease, position, use);
    if (point) points.push_back(*point);
  };
  auto& planned = sequence.planned_snapshots;
  while (!planned.empty() && planned.begin()->first <= end) {
    reserve(planned.begin()->first, planned.begin()->second);
    planned.erase(planned.begin());
  }
  // A spare snapshot that was refused is asked for again on each new page, since its worth grows
  // with the gap before it.
  if (end >= sequence.lease.last_snapshot + kSnapshotInterval &&
      end / kPageTokens > sequence.sent() / kPageTokens) {
    reserve(end, SnapshotUse::kSpare);
  }
  return points;
}

// The segment may end in guesses that have proved wrong, or that have yet to be judged.
void CacheManager::confirm(Sequence& sequence, uint32_t end) {
  const uint32_t computed = std::min({end, sequence.sent(), sequence.length()});
  prefixes_.keep(sequence.lease, std::span(sequence.tokens).first(computed));
}

// With no settled tokens, its slot's state is not saved when it is released.
void CacheManager::distrust(Sequence& sequence) {
  if (has_suspect_pages(sequence)) prefixes_.condemn(sequence.lease);
  sequence.progress.restart(0);
}

void CacheManager::release(Sequence& sequence) {
  // A tool's result, or the request itself after a preemption, goes on from where it stopped.
  PrefixCache::Lease& lease = sequence.lease;
  const uint32_t settled = sequence.progress.settled();
  if (settled <= lease.kept && settled > lease.last_snapshot + kSlackTokens) {
    prefixes_.save(lease, sequence.slot, settled);
  }
  prefixes_.close(lease);
  slots_.give_back(sequence.slot);
  sequence.progress.restart(0);
  sequence.planned_snapshots.clear();
}

}  // namespace shoal
