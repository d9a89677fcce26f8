// The tree of pages.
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
      page_ids_(pipeline.capacity.pages),
      snapshot_ids_(pipeline.capacity.snapshots),
      pages_(pipeline.capacity.pages),
      snapshots_(pipeline.capacity.snapshots) {}

PrefixCache::Match PrefixCache::find(std::optional<uint32_t> tenant,
                                     std::span<const Token> tokens) const {
  Match match;
  const auto tree = tenant ? first_pages_.find(*tenant) : first_pages_.end();
  if (tree == first_pages_.end()) return match;

  // Siblings may begin alike, so a snapshot that fits may hang on any of them.
  for (const std::vector<uint32_t>* siblings = &tree->second;;) {
    const uint32_t start = match.common;
    uint32_t best = kNone;
    for (const uint32_t id : *siblings) {
      const uint32_t end = start + common_length(pages_[id].tokens, tokens.subspan(start));
      for (const uint32_t snapshot : pages_[id].snapshots) {
        if (snapshots_[snapshot].position <= end) match.snapshots.push_back(snapshot);
      }
      if (end > match.common) best = id;
      match.common = std::max(match.common, end);
    }
    if (best == kNone) break;
    match.pages.push_back(best);
    if (match.common < start + kPageTokens) break;
    siblings = &pages_[best].children;
  }

  std::ranges::sort(match.snapshots, {}, [&](uint32_t id) { return snapshots_[id].position; });
  if (!has_slot_state_) match.reusable = match.common;
  if (!match.snapshots.empty()) match.reusable = snapshots_[match.snapshots.back()].position;
  match.pages.resize(ceil_div(match.reusable, kPageTokens));
  if (!match.snapshots.empty()) match.pages.back() = snapshots_[match.snapshots.back()].page;
  return match;
}

uint32_t PrefixCache::held_among(const Match& match) const {
  const auto shared = std::span(match.pages).first(match.reusable / kPageTokens);
  return static_cast<uint32_t>(
      std::ranges::count_if(shared, [&](uint32_t id) { return pages_[id].holders != 0; }));
}

PrefixCache::Lease PrefixCache::open(std::optional<uint32_t> tenant, const Match& match,
                                     uint32_t slot) {
  ++clock_;
  const uint32_t shared = match.reusable / kPageTokens;
  Lease lease{.tenant = can_reuse() ? tenant : std::nullopt,
              .pages = {match.pages.begin(), match.pages.begin() + shared},
              .kept = shared * kPageTokens,
              .last_snapshot = match.reusable,
              .origin = match.pages.empty() ? kNone : match.pages.front()};
  for (const uint32_t id : lease.pages) hold(id);
  if (!match.snapshots.empty()) restore(match.snapshots.back(), slot);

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

void PrefixCache::add_page(Lease& lease) {
  if (page_ids_.exhausted()) {
    invariant(!idle_leaves_.empty(), "the taker of a page has made room");
    evict(std::get<uint32_t>(*idle_leaves_.begin()));
  }
  lease.pages.push_back(page_ids_.take());
  pages_[lease.pages.back()].holders = 1;
}

void PrefixCache::keep(Lease& lease, std::span<const Token> tokens) {
  if (!lease.tenant) return;
  while (lease.kept < tokens.size()) {
    const uint32_t index = lease.kept / kPageTokens;
    const uint32_t end = std::min((index + 1) * kPageTokens, static_cast<uint32_t>(tokens.size()));
    std::vector<Token>& own = pages_[lease.pages[index]].tokens;
    const bool is_new = own.empty();
    own.insert(own.end(), tokens.begin() + lease.kept, tokens.begin() + end);
    lease.kept = end;
    if (is_new) enter(lease, index);
    if (own.size() == kPageTokens) merge_with_twin(lease, index);
  }
  std::erase_if(lease.unconfirmed, [&](const SnapshotPoint& point) {
    if (point.position > lease.kept) return false;
    attach(point.snapshot, lease.pages[(point.position - 1) / kPageTokens]);
    return true;
  });
}

// Cut off at the root, its pages age out like any others.
void PrefixCache::condemn(const Lease& lease) {
  if (!lease.tenant) return;
  std::erase_if(first_pages_[*lease.tenant],
                [&](uint32_t id) { return id == lease.pages.front() || id == lease.origin; });
}

void PrefixCache::close(Lease& lease) {
  for (const SnapshotPoint& point : lease.unconfirmed) snapshot_ids_.give_back(point.snapshot);
  for (const uint32_t id : lease.pages | std::views::reverse) let_go(id);
  lease = {};
}

std::vector<CacheCommand> PrefixCache::take_commands() { return std::exchange(commands_, {}); }

std::vector<uint32_t>& PrefixCache::siblings_of(const Page& page) {
  return page.parent == kNone ? first_pages_[page.tenant] : pages_[page.parent].children;
}

void PrefixCache::hold(uint32_t id) {
  if (pages_[id].holders++ == 0) --idle_pages_;
  rank(id);
}

void PrefixCache::let_go(uint32_t id) {
  Page& page = pages_[id];
  if (--page.holders != 0) return;
  if (page.tokens.empty()) return page_ids_.give_back(id);
  ++idle_pages_;
  page.last_held = clock_;
  rank(id);
}

// Call after any change to its holders, children or snapshots.
void PrefixCache::rank(uint32_t id) {
  Page& page = pages_[id];
  if (page.rank) idle_leaves_.erase(*page.rank);
  page.rank.reset();
  if (page.holders != 0 || !page.children.empty()) return;
  page.rank = {!has_slot_state_ || !page.snapshots.empty(), page.last_held, id};
  idle_leaves_.insert(*page.rank);
}

void PrefixCache::evict(uint32_t id) {
  Page& page = pages_[id];
  while (!page.snapshots.empty()) discard(page.snapshots.back());
  idle_leaves_.erase(*page.rank);
  std::erase(siblings_of(page), id);
  if (page.parent != kNone) rank(page.parent);
  page = {};
  --idle_pages_;
  page_ids_.give_back(id);
}

// It takes over the snapshots that fit it from its siblings, which may be dead ends.
void PrefixCache::enter(Lease& lease, uint32_t index) {
  const uint32_t id = lease.pages[index];
  Page& page = pages_[id];
  page.tenant = *lease.tenant;
  page.parent = index == 0 ? kNone : lease.pages[index - 1];
  for (const uint32_t other : siblings_of(page)) {
    if (pages_[other].snapshots.empty()) continue;
    move_snapshots(other, id,
                   index * kPageTokens + common_length(page.tokens, pages_[other].tokens));
  }
  siblings_of(page).push_back(id);
}

// No two full siblings are alike, so that there is one path to follow.
void PrefixCache::merge_with_twin(Lease& lease, uint32_t index) {
  const uint32_t id = lease.pages[index];
  const std::vector<uint32_t>& siblings = siblings_of(pages_[id]);
  const auto twin = std::ranges::find_if(siblings, [&](uint32_t other) {
    return other != id && pages_[other].tokens == pages_[id].tokens;
  });
  if (twin == siblings.end()) return;
  lease.pages[index] = *twin;
  hold(*twin);
  move_snapshots(id, *twin, kNone);
  let_go(id);
  evict(id);
}

}  // namespace shoal
