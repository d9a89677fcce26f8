// The pool of KV pages, and which tokens each one caches.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <tuple>
#include <vector>

#include "coordinator/scheduler/id_pool.h"
#include "engine/base/numbers.h"

namespace shoal {

inline constexpr uint32_t kNoPage = UINT32_MAX;

// Owns the pages and counts their holders. They form a tree for each tenant, in which a path spells
// the tokens that its pages cache. A page in the tree that nobody holds is idle: it stays until the
// pool needs it, and only leaves are evicted. One thread at a time may call.
class PageTree {
 public:
  explicit PageTree(uint32_t pages = 0) : ids_(pages), pages_(pages) {}

  uint32_t held_pages() const { return ids_.used() - idle_pages_; }
  uint32_t idle_pages() const { return idle_pages_; }
  bool has_page() const { return held_pages() < ids_.size(); }

  bool is_held(uint32_t page) const { return pages_[page].holders != 0; }
  std::span<const Token> tokens(uint32_t page) const { return pages_[page].tokens; }
  uint32_t parent(uint32_t page) const { return pages_[page].parent; }
  // The children of kNoPage are the first pages of the tenant's sequences.
  std::span<const uint32_t> children(uint32_t tenant, uint32_t page) const;
  // A sibling with the same tokens, or kNoPage.
  uint32_t twin(uint32_t page) const;

  // An empty page with one holder. If none is free, it is the idle leaf that is of least use. Needs
  // `has_page()`.
  uint32_t take();
  // Whoever holds a page must hold its ancestors too.
  void hold(uint32_t page);
  void let_go(uint32_t page, uint64_t now);
  // Frees an idle leaf.
  void evict(uint32_t page);

  // Puts a held page in the tree. It must then be given tokens.
  void link(uint32_t page, uint32_t tenant, uint32_t parent);
  void append(uint32_t page, std::span<const Token> tokens);
  // Nothing that begins with this page is found again. Those pages age out like any others.
  void cut_off(uint32_t tenant, uint32_t first_page);
  void set_has_snapshot(uint32_t page, bool has_snapshot);

 private:
  // Where there is slot state, nobody can go on from a leaf with no snapshot. So those are evicted
  // first, and then the leaves that have been idle for longest.
  using Rank = std::tuple<bool, uint64_t, uint32_t>;

  struct Page {
    std::vector<Token> tokens;  // empty unless it is in the tree; if it is not full, a leaf
    uint32_t tenant = 0;
    uint32_t parent = kNoPage;
    std::vector<uint32_t> children;
    uint32_t holders = 0;
    bool has_snapshot = false;
    uint64_t last_held = 0;
    std::optional<Rank> rank;  // while it is an idle leaf
  };

  std::vector<uint32_t>& siblings_of(const Page& page);
  void update_rank(uint32_t page);

  IdPool ids_;
  std::vector<Page> pages_;
  std::map<uint32_t, std::vector<uint32_t>> first_pages_;  // by tenant
  std::set<Rank> idle_leaves_;
  uint32_t idle_pages_ = 0;
};

}  // namespace shoal
