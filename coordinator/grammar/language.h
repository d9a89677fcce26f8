// Regular sets of strings, as deterministic automata over Unicode scalar values.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/grammar/limits.h"

namespace shoal::grammar {

struct CharRange {
  char32_t first = 0;
  char32_t last = 0;

  auto operator<=>(const CharRange&) const = default;
};

// Disjoint ranges, in order, without surrogates.
using CharSet = std::vector<CharRange>;

// `ranges` may be in any order, and overlap.
CharSet all_but(std::vector<CharRange> ranges);
inline CharSet one_of(std::vector<CharRange> ranges) { return all_but(all_but(std::move(ranges))); }

// For each node, those that it leads to.
using Graph = std::vector<std::vector<uint32_t>>;

std::vector<bool> reachable(const Graph& graph, std::vector<uint32_t> from);

// It starts in state zero, and every edge leads on to an accepting state. Immutable.
class Language {
 public:
  using Ptr = std::shared_ptr<const Language>;

  struct Edge {
    CharRange range;
    uint32_t target = 0;
  };
  struct State {
    std::vector<Edge> edges;  // disjoint, in order
    bool accepting = false;
  };

  // Drops the edges that lead nowhere.
  explicit Language(std::vector<State> states);

  static Ptr anything();
  static Ptr of_words(std::vector<std::string> words, Budget& budget);

  Ptr complement(Budget& budget) const;
  // Throws Unenforceable if the result is too large.
  Ptr intersection(const Language& other, Budget& budget) const;

  const std::vector<State>& states() const { return states_; }
  size_t bytes() const;
  // Its edges, reversed.
  Graph sources() const;
  bool empty() const { return !states_[0].accepting && states_[0].edges.empty(); }
  bool contains(std::string_view text) const;
  // The edges from `state` that overlap `range`.
  std::span<const Edge> edges(uint32_t state, CharRange range) const;

 private:
  std::vector<State> states_;
};

// For whatever builds a language whose size may be exponential or quadratic in its source's.
void check_automaton_size(size_t states);

}  // namespace shoal::grammar
