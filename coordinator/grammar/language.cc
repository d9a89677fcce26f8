#include "coordinator/grammar/language.h"

#include <algorithm>
#include <map>
#include <utility>

#include "coordinator/text/utf8.h"

namespace shoal::grammar {

CharSet all_but(std::vector<CharRange> ranges) {
  ranges.push_back({0xd800, 0xdfff});
  ranges.push_back({0x110000, 0x110000});
  std::ranges::sort(ranges);
  CharSet rest;
  char32_t next = 0;
  for (const CharRange& range : ranges) {
    if (range.first > next) rest.push_back({next, range.first - 1});
    next = std::max<char32_t>(next, range.last + 1);
  }
  return rest;
}

void check_automaton_size(size_t states) {
  constexpr size_t kMostPatternStates = 20'000;
  if (states > kMostPatternStates) {
    cannot_enforce("it takes more than ", kMostPatternStates, " states");
  }
}

std::vector<bool> reachable(const Graph& graph, std::vector<uint32_t> from) {
  std::vector<bool> reached(graph.size());
  while (!from.empty()) {
    const uint32_t node = from.back();
    from.pop_back();
    if (reached[node]) continue;
    reached[node] = true;
    from.insert(from.end(), graph[node].begin(), graph[node].end());
  }
  return reached;
}

Language::Language(std::vector<State> states) : states_(std::move(states)) {
  std::vector<uint32_t> accepting;
  for (uint32_t state = 0; state < states_.size(); ++state) {
    if (states_[state].accepting) accepting.push_back(state);
  }
  const std::vector<bool> live = reachable(sources(), std::move(accepting));
  for (State& state : states_) {
    std::erase_if(state.edges, [&](const Edge& edge) { return !live[edge.target]; });
  }
}

Language::Ptr Language::anything() {
  State only{.accepting = true};
  for (const CharRange& range : all_but({})) only.edges.push_back({range, 0});
  return std::make_shared<Language>(std::vector{only});
}

// A trie. UTF-8 sorts as its characters do, so a word can share only a state's last edge.
Language::Ptr Language::of_words(std::vector<std::string> words, Budget& budget) {
  std::ranges::sort(words);
  std::vector<State> states(1);
  for (std::string_view word : words) {
    budget.spend(4 * word.size() + 1);
    uint32_t state = 0;
    while (!word.empty()) {
      const utf8::Character next = utf8::decode(word);
      word.remove_prefix(next.size);
      if (states[state].edges.empty() || states[state].edges.back().range.first != next.code) {
        states[state].edges.push_back(
            {{next.code, next.code}, static_cast<uint32_t>(states.size())});
        states.emplace_back();
      }
      state = states[state].edges.back().target;
    }
    states[state].accepting = true;
  }
  return std::make_shared<Language>(std::move(states));
}

Language::Ptr Language::complement(Budget& budget) const {
  const auto astray = static_cast<uint32_t>(states_.size());
  std::vector<State> states = states_;
  states.emplace_back();
  for (State& state : states) {
    budget.spend(state.edges.size() + 4);
    std::vector<CharRange> taken;
    for (const Edge& edge : state.edges) taken.push_back(edge.range);
    for (const CharRange& range : all_but(std::move(taken))) state.edges.push_back({range, astray});
    std::ranges::sort(state.edges, {}, &Edge::range);
    state.accepting = !state.accepting;
  }
  return std::make_shared<Language>(std::move(states));
}

Language::Ptr Language::intersection(const Language& other, Budget& budget) const {
  using Pair = std::pair<uint32_t, uint32_t>;
  std::vector<Pair> pairs = {{0, 0}};
  std::map<Pair, uint32_t> numbers = {{{0, 0}, 0}};
  std::vector<State> states;
  while (states.size() < pairs.size()) {
    check_automaton_size(pairs.size());
    const auto [mine, theirs] = pairs[states.size()];
    State state{.accepting = states_[mine].accepting && other.states_[theirs].accepting};
    for (const Edge& left : states_[mine].edges) {
      for (const Edge& right : other.edges(theirs, left.range)) {
        const auto [found, is_new] = numbers.try_emplace({left.target, right.target}, pairs.size());
        if (is_new) pairs.push_back(found->first);
        state.edges.push_back({{std::max(left.range.first, right.range.first),
                                std::min(left.range.last, right.range.last)},
                               found->second});
      }
    }
    budget.spend(states_[mine].edges.size() + state.edges.size() + 4);
    states.push_back(std::move(state));
  }
  return std::make_shared<Language>(std::move(states));
}

size_t Language::bytes() const {
  size_t bytes = sizeof(Language) + held_bytes(states_);
  for (const State& state : states_) bytes += held_bytes(state.edges);
  return bytes;
}

Graph Language::sources() const {
  Graph graph(states_.size());
  for (uint32_t state = 0; state < states_.size(); ++state) {
    for (const Edge& edge : states_[state].edges) graph[edge.target].push_back(state);
  }
  return graph;
}

bool Language::contains(std::string_view text) const {
  uint32_t state = 0;
  while (!text.empty()) {
    const utf8::Character next = utf8::decode(text);
    text.remove_prefix(next.size);
    const std::span<const Edge> found = edges(state, {next.code, next.code});
    if (found.empty()) return false;
    state = found[0].target;
  }
  return states_[state].accepting;
}

std::span<const Language::Edge> Language::edges(uint32_t state, CharRange range) const {
  const std::vector<Edge>& all = states_[state].edges;
  const auto first = std::partition_point(
      all.begin(), all.end(), [&](const Edge& edge) { return edge.range.last < range.first; });
  auto end = first;
  while (end != all.end() && end->range.first <= range.last) ++end;
  return {first, end};
}

}  // namespace shoal::grammar
