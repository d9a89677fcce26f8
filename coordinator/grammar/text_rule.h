// Text of a language and a length, read a byte at a time.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/grammar/language.h"

namespace shoal::grammar {

// Those that mean nothing to JSON, to a pattern's dot or to a tag. Most tokens have no others.
const CharSet& plain_characters();

struct TextPosition {
  uint32_t state = 0;   // of the language
  uint32_t length = 0;  // in characters
  uint8_t skip = 0;     // bytes still to come of a character that has been counted already
  std::string partial;  // the bytes so far of one that has not
};

// Takes a byte only if the text can still be finished after it. Immutable.
class TextRule {
 public:
  // Quoted text is a JSON string, escapes and all. Throws Unenforceable if the least length is too
  // great to tabulate.
  TextRule(Language::Ptr language, Count length, bool quoted, Budget& budget);

  const Language::Ptr& language() const { return language_; }
  Count length() const { return length_; }
  bool quoted() const { return quoted_; }
  bool satisfiable() const { return viable(0, 0); }
  // Of its tables. Other rules may share its language.
  size_t bytes() const { return held_bytes(distances_) + open_.capacity() / 8; }

  // For the bytes between the quotes, if there are any.
  std::optional<TextPosition> after(TextPosition position, uint8_t byte) const;
  bool may_end(const TextPosition& position) const;

  // If any plain characters may follow, how many.
  std::optional<uint32_t> plain_room(const TextPosition& position) const;
  // The least length from which the next `horizon` characters fare as they do from `length`.
  uint32_t equivalent_length(uint32_t length, uint32_t horizon) const;

 private:
  void find_distances(Budget& budget);
  void find_open_states();
  bool viable(uint32_t state, uint32_t length) const;

  Language::Ptr language_;
  Count length_;
  bool quoted_;
  // At `n * states + state`: the fewest characters, but at least n, in which a state is accepted.
  std::vector<uint32_t> distances_;
  uint32_t farthest_ = 0;   // of those for n = 0
  std::vector<bool> open_;  // whether a state takes every string of plain characters
};

}  // namespace shoal::grammar
