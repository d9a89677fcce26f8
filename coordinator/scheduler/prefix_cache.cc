#include "coordinator/scheduler/prefix_cache.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace shoal {

uint32_t common_length(std::span<const Token> one, std::span<const Token> other) {
  return static_cast<uint32_t>(std::ranges::mismatch(one, other).in1 - one.begin());
}

PrefixCache::PrefixCache(const Pipeline& pipeline)
    : has_slot_state_(pipeline.has_slot_state),
      pages_(pipeline.capacity.pages),
      snapshots_(pipeline.capacity.snapshots, pipeline.capacity.pages) {}

PrefixCache::Match PrefixCache::find(std::optional<uint32_t> tenant,
                                     std::span<const Token> tokens) const {
  Match match;
  if (!tenant) return match;

  // Siblings may begin alike, so a snapshot that fits may be attached to any of them.
  for (uint32_t parent = kNoPage;; parent = match.pages.back()) {
    const uint32_t start = match.common;
    uint32_t best = kNoPage;
    for (const uint32_t page : pages_.children(*tenant, parent)) {
      const uint32_t end = start + common_length(pages_.tokens(page), tokens.subspan(start));
      for (const uint32_t snapshot : snapshots_.on_page(page)) {
        if (snapshots_.position(snapshot) <= end) match.snapshots.push_back(snapshot);
      }
      if (end > match.common) best = page;
      match.common = std::max(match.common, end);
    }
    if (best == kNoPage) break;
    match.pages.push_back(best);
    if (match.common < start + kPageTokens) break;
  }

  std::ranges::sort(match.snapshots, {}, [&](uint32_t id) { return snapshots_.position(id); });
  if (!has_slot_state_) match.reusable = match.common;
  if (!match.snapshots.empty()) match.reusable = snapshots_.position(match.snapshots.back());
  match.pages.resize(ceil_div(match.reusable, kPageTokens));
  if (!match.snapshots.empty()) match.pages.back() = snapshots_.page(match.snapshots.back());
  return match;
}

uint32_t PrefixCache::held_among(const Match& match) const {
  const auto shared = std::span(match.pages).first(match.reusable / kPageTokens);
  return static_cast<uint32_t>(
      std::ranges::count_if(shared, [&](uint32_t page) { return pages_.is_held(page); }));
}

PrefixCache::Lease PrefixCache::open(std::optional<uint32_t> tenant, const Match& match,
                                     uint32_t slot) {
  ++clock_;
  const bool can_reuse = !has_slot_state_ || snapshots_.size() != 0;
  const uint32_t shared = match.reusable / kPageTokens;
  Lease lease{.tenant = can_reuse ? tenant : std::nullopt,
              .pages = {match.pages.begin(), match.pages.begin() + shared},
              .kept = shared * kPageTokens,
              .last_snapshot = match.reusable,
              .origin = match.pages.empty() ? kNoPage : match.pages.front()};
  for (const uint32_t page : lease.pages) pages_.hold(page);
  if (!match.snapshots.empty()) {
    commands_.push_back(
        {CacheCommand::Kind::kRestore, match.snapshots.back(), slot, match.reusable});
    snapshots_.note_restored(match.snapshots.back(), clock_);
  }

  // It will write to a page that it has only a part of, and so needs a copy. Making room for that
  // may evict the original, whose contents last until the next step's segments.
  if (lease.kept < match.reusable) {
    add_page(lease);
    if (match.pages.back() != lease.pages.back()) {
      commands_.push_back({CacheCommand::Kind::kCopyPage, match.pages.back(), lease.pages.back()});
    }
  }
  return lease;
}

// If the page was evicted for this, its snapshots go with its old tokens.
void PrefixCache::add_page(Lease& lease) {
  lease.pages.push_back(pages_.take());
  snapshots_.discard_on_page(lease.pages.back());
}

void PrefixCache::keep(Lease& lease, std::span<const Token> tokens) {
  if (!lease.tenant) return;
  while (lease.kept < tokens.size()) {
    const uint32_t index = lease.kept / kPageTokens;
    const uint32_t page = lease.pages[index];
    const uint32_t end = std::min((index + 1) * kPageTokens, static_cast<uint32_t>(tokens.size()));
    const bool is_new = pages_.tokens(page).empty();
    if (is_new) pages_.link(page, *lease.tenant, index == 0 ? kNoPage : lease.pages[index - 1]);
    pages_.append(page, tokens.subspan(lease.kept, end - lease.kept));
    lease.kept = end;
    if (is_new) inherit_snapshots(*lease.tenant, page, index * kPageTokens);
    if (pages_.tokens(page).size() == kPageTokens) merge_with_twin(lease, index);
  }
  std::erase_if(lease.unconfirmed, [&](const SnapshotPoint& point) {
    if (point.position > lease.kept) return false;
    attach(lease, point);
    return true;
  });
}

void PrefixCache::condemn(const Lease& lease) {
  if (!lease.tenant) return;
  pages_.cut_off(*lease.tenant, lease.pages.front());
  pages_.cut_off(*lease.tenant, lease.origin);
}

void PrefixCache::close(Lease& lease) {
  for (const SnapshotPoint& point : lease.unconfirmed) snapshots_.discard(point.snapshot);
  for (const uint32_t page : lease.pages | std::views::reverse) pages_.let_go(page, clock_);
  lease = {};
}

std::optional<SnapshotPoint> PrefixCache::reserve(Lease& lease, uint32_t position,
                                                  SnapshotUse use) {
  if (!has_slot_state_ || !lease.tenant) return std::nullopt;
  if (snapshots_.exhausted()) {
    const std::optional<uint32_t> victim =
        snapshots_.victim_for(use, position - lease.last_snapshot, pages_, clock_);
    if (!victim) return std::nullopt;
    const uint32_t page = snapshots_.page(*victim);
    snapshots_.discard(*victim);
    note_snapshots_of(page);
  }
  lease.last_snapshot = position;
  return lease.unconfirmed.emplace_back(
      SnapshotPoint{position, snapshots_.take(position, use, clock_)});
}

void PrefixCache::save(Lease& lease, uint32_t slot, uint32_t position) {
  const std::optional<SnapshotPoint> point = reserve(lease, position, SnapshotUse::kLandmark);
  if (!point) return;
  commands_.push_back({CacheCommand::Kind::kSave, slot, point->snapshot, position});
  lease.unconfirmed.pop_back();
  attach(lease, *point);
}

void PrefixCache::pass(const Match& match, std::span<const uint32_t> landmarks, uint32_t slack) {
  for (const uint32_t id : match.snapshots) {
    const uint32_t position = snapshots_.position(id);
    const auto next = std::ranges::lower_bound(landmarks, position);
    snapshots_.note_passed(id, next != landmarks.end() && *next <= position + slack, clock_);
  }
}

std::vector<CacheCommand> PrefixCache::take_commands() { return std::exchange(commands_, {}); }

// A new page takes over the snapshots that fit it from its siblings, which may be dead ends.
void PrefixCache::inherit_snapshots(uint32_t tenant, uint32_t page, uint32_t first_position) {
  for (const uint32_t sibling : pages_.children(tenant, pages_.parent(page))) {
    if (sibling == page || snapshots_.on_page(sibling).empty()) continue;
    const uint32_t common = common_length(pages_.tokens(page), pages_.tokens(sibling));
    snapshots_.move(sibling, page, first_position + common);
    note_snapshots_of(sibling);
    note_snapshots_of(page);
  }
}

// No two full siblings are alike, so that there is one path to follow.
void PrefixCache::merge_with_twin(Lease& lease, uint32_t index) {
  const uint32_t page = lease.pages[index];
  const uint32_t twin = pages_.twin(page);
  if (twin == kNoPage) return;
  lease.pages[index] = twin;
  pages_.hold(twin);
  snapshots_.move(page, twin, UINT32_MAX);
  note_snapshots_of(twin);
  pages_.let_go(page, clock_);
  pages_.evict(page);
}

void PrefixCache::attach(const Lease& lease, const SnapshotPoint& point) {
  const uint32_t page = lease.pages[(point.position - 1) / kPageTokens];
  snapshots_.attach(point.snapshot, page);
  note_snapshots_of(page);
}

// Call after any change to a page's snapshots, since they decide how soon it is evicted.
void PrefixCache::note_snapshots_of(uint32_t page) {
  pages_.set_has_snapshot(page, !snapshots_.on_page(page).empty());
}

}  // namespace shoal
