#include "coordinator/grammar/token_index.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "coordinator/text/chat/reply_parser.h"
#include "coordinator/text/utf8.h"

namespace shoal::grammar {
namespace {

constexpr uint32_t kLongestPlain = 32;  // characters; each length has a mask

std::optional<uint32_t> plain_length(std::string_view bytes) {
  uint32_t length = 0;
  for (; !bytes.empty(); ++length) {
    const utf8::Character next = utf8::decode(bytes);
    const auto holds = [&](CharRange range) {
      return range.first <= next.code && next.code <= range.last;
    };
    if (length == kLongestPlain || next.status != utf8::Character::Status::kValid ||
        std::ranges::none_of(plain_characters(), holds)) {
      return std::nullopt;
    }
    bytes.remove_prefix(next.size);
  }
  return length;
}

}  // namespace

TokenIndex::TokenIndex(const Tokenizer& tokenizer)
    : tokenizer_(tokenizer),
      plain_by_length_(kLongestPlain + 1, TokenMask(ceil_div(tokenizer.size(), 64U))) {
  std::vector<Spelt> plain;
  std::vector<Spelt> others;
  for (Token token = 0; token < static_cast<Token>(tokenizer.size()); ++token) {
    const std::string_view bytes = tokenizer.bytes(token);
    if (bytes.empty() || std::ranges::binary_search(tokenizer.end_tokens(), token)) continue;
    longest_ = std::max(longest_, static_cast<uint32_t>(bytes.size()));
    if (!is_text(token)) {
      silent_.push_back(token);
      continue;
    }
    const std::optional<uint32_t> length = plain_length(bytes);
    if (length) allow(plain_by_length_[*length], token);
    (length ? plain : others).emplace_back(bytes, token);
  }
  for (size_t length = 1; length <= kLongestPlain; ++length) {
    TokenMask& mask = plain_by_length_[length];
    for (size_t word = 0; word < mask.size(); ++word)
      mask[word] |= plain_by_length_[length - 1][word];
  }
  plain_ = build_trie(std::move(plain));
  others_ = build_trie(std::move(others));
}

bool TokenIndex::is_text(Token token) const {
  return !is_silent(token, tokenizer_) && !tokenizer_.bytes(token).empty() &&
         !std::ranges::binary_search(tokenizer_.end_tokens(), token);
}

const TokenMask& TokenIndex::plain_tokens(uint32_t characters) const {
  return plain_by_length_[std::min(characters, kLongestPlain)];
}

TokenIndex::Trie TokenIndex::build_trie(std::vector<Spelt> tokens) {
  std::ranges::sort(tokens);
  Trie trie;
  std::vector<size_t> path;  // the nodes of the token before
  const auto climb_to = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) {
      trie[path.back()].subtree_end = static_cast<uint32_t>(trie.size());
    }
  };
  std::string_view previous;
  for (const auto& [bytes, token] : tokens) {
    // Of two tokens that spell the same, each gets its own last node.
    const auto shared =
        static_cast<size_t>(std::ranges::mismatch(bytes, previous).in1 - bytes.begin());
    climb_to(std::min(shared, bytes.size() - 1));
    while (path.size() < bytes.size()) {
      trie.push_back({.depth = static_cast<uint32_t>(path.size()),
                      .byte = static_cast<uint8_t>(bytes[path.size()])});
      path.push_back(trie.size() - 1);
    }
    trie.back().token = token;
    previous = bytes;
  }
  climb_to(0);
  return trie;
}

void TokenIndex::walk(const Trie& trie, Automaton& automaton, StateId state,
                      TokenMask& mask) const {
  if (state == Automaton::kDead) return;
  std::vector<StateId> at_depth(longest_ + 1, state);
  for (size_t index = 0; index < trie.size();) {
    const Node& node = trie[index];
    const StateId next = automaton.step(at_depth[node.depth], node.byte);
    if (next == Automaton::kDead) {
      index = node.subtree_end;
      continue;
    }
    if (node.token >= 0) allow(mask, node.token);
    at_depth[node.depth + 1] = next;
    ++index;
  }
}

}  // namespace shoal::grammar
