#include "coordinator/scheduler/page_tree.h"

#include "engine/base/error.h"

namespace shoal {

std::span<const uint32_t> PageTree::children(uint32_t tenant, uint32_t page) const {
  if (page != kNoPage) return pages_[page].children;
  const auto first = first_pages_.find(tenant);
  if (first == first_pages_.end()) return {};
  return first->second;
}

uint32_t PageTree::twin(uint32_t page) const {
  const Page& own = pages_[page];
  for (const uint32_t sibling : children(own.tenant, own.parent)) {
    if (sibling != page && pages_[sibling].tokens == own.tokens) return sibling;
  }
  return kNoPage;
}

uint32_t PageTree::take() {
  if (ids_.exhausted()) {
    invariant(!idle_leaves_.empty(), "the taker of a page has made room");
    evict(std::get<uint32_t>(*idle_leaves_.begin()));
  }
  const uint32_t page = ids_.take();
  pages_[page].holders = 1;
  return page;
}

void PageTree::hold(uint32_t page) {
  if (pages_[page].holders++ == 0) --idle_pages_;
  update_rank(page);
}

void PageTree::let_go(uint32_t page, uint64_t now) {
  Page& own = pages_[page];
  if (--own.holders != 0) return;
  if (own.tokens.empty()) return ids_.give_back(page);
  ++idle_pages_;
  own.last_held = now;
  update_rank(page);
}

void PageTree::evict(uint32_t page) {
  Page& own = pages_[page];
  idle_leaves_.erase(*own.rank);
  std::erase(siblings_of(own), page);
  if (own.parent != kNoPage) update_rank(own.parent);
  own = {};
  --idle_pages_;
  ids_.give_back(page);
}

void PageTree::link(uint32_t page, uint32_t tenant, uint32_t parent) {
  Page& own = pages_[page];
  own.tenant = tenant;
  own.parent = parent;
  siblings_of(own).push_back(page);
}

void PageTree::append(uint32_t page, std::span<const Token> tokens) {
  std::vector<Token>& own = pages_[page].tokens;
  own.insert(own.end(), tokens.begin(), tokens.end());
}

void PageTree::cut_off(uint32_t tenant, uint32_t first_page) {
  std::erase(first_pages_[tenant], first_page);
}

void PageTree::set_has_snapshot(uint32_t page, bool has_snapshot) {
  pages_[page].has_snapshot = has_snapshot;
  update_rank(page);
}

std::vector<uint32_t>& PageTree::siblings_of(const Page& page) {
  return page.parent == kNoPage ? first_pages_[page.tenant] : pages_[page.parent].children;
}

// Call after any change to what a page's rank is made of, or to its holders or children.
void PageTree::update_rank(uint32_t page) {
  Page& own = pages_[page];
  if (own.rank) idle_leaves_.erase(*own.rank);
  own.rank.reset();
  if (own.holders != 0 || !own.children.empty()) return;
  own.rank = {own.has_snapshot, own.last_held, page};
  idle_leaves_.insert(*own.rank);
}

}  // namespace shoal
