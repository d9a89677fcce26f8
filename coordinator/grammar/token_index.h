// A vocabulary, arranged to find quickly which of its tokens a state of an automaton takes.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "coordinator/grammar/automaton.h"
#include "coordinator/text/tokenizer/tokenizer.h"
#include "engine/sampling/sampler.h"

namespace shoal::grammar {

inline void allow(TokenMask& mask, Token token) { mask[token / 64] |= uint64_t{1} << token % 64; }

// Most tokens are a few plain characters, which the inside of a string takes without being asked.
// So those are kept apart from the rest, and also as ready masks. The tokenizer must outlive it.
// Immutable, so any thread may call.
class TokenIndex {
 public:
  explicit TokenIndex(const Tokenizer& tokenizer);

  const Tokenizer& tokenizer() const { return tokenizer_; }
  // False for end tokens, and for those that add nothing to a reply.
  bool is_text(Token token) const;
  // The control tokens that end nothing, ascending.
  const std::vector<Token>& silent_tokens() const { return silent_; }
  // In bytes.
  uint32_t longest() const { return longest_; }

  // The plain tokens of at most so many characters.
  const TokenMask& plain_tokens(uint32_t characters) const;
  // Add the tokens of each kind that lead from `state` to a live one.
  void add_plain_tokens(Automaton& automaton, StateId state, TokenMask& mask) const {
    walk(plain_, automaton, state, mask);
  }
  void add_other_tokens(Automaton& automaton, StateId state, TokenMask& mask) const {
    walk(others_, automaton, state, mask);
  }

 private:
  // In depth-first order, so that a walk only ever moves forwards.
  struct Node {
    uint32_t subtree_end = 0;
    Token token = -1;  // that ends here, if any
    uint32_t depth : 24 = 0;
    uint32_t byte : 8 = 0;
  };
  using Trie = std::vector<Node>;
  using Spelt = std::pair<std::string_view, Token>;

  static Trie build_trie(std::vector<Spelt> tokens);
  void walk(const Trie& trie, Automaton& automaton, StateId state, TokenMask& mask) const;

  const Tokenizer& tokenizer_;
  std::vector<Token> silent_;
  uint32_t longest_ = 0;
  std::vector<TokenMask> plain_by_length_;
  Trie plain_;
  Trie others_;
};

}  // namespace shoal::grammar
