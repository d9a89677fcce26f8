#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "coordinator/text/tokenizer/vocabulary.h"

namespace shoal {

// Which two tokens join into which, and in what order. Immutable, so any thread may call.
class MergeTable {
 public:
  static constexpr uint32_t kNever = UINT32_MAX;
  static constexpr Token kNoToken = -1;

  // `merges` are the file's, "left right", in order of rank. Throws if one is malformed.
  MergeTable(const Vocabulary& vocabulary, std::span<const std::string_view> merges);

  // kNoToken if the vocabulary lacks the byte.
  Token token_of(char byte) const { return byte_tokens_[static_cast<uint8_t>(byte)]; }
  // Lower ranks merge first.
  uint32_t rank(Token left, Token right) const { return slots_[slot_of(left, right)].rank; }
  Token result(uint32_t rank) const { return results_[rank]; }

 private:
  struct Slot {
    Token left = kNoToken;
    Token right = kNoToken;
    uint32_t rank = kNever;
  };

  size_t slot_of(Token left, Token right) const;

  std::array<Token, 256> byte_tokens_{};
  std::vector<Slot> slots_;  // a hash table
  std::vector<Token> results_;
};

// Merges the bytes of a piece into tokens, in O(n log n). Keeps its buffers from piece to piece,
// so it is for one thread.
class Merger {
 public:
  // What its buffers take for each byte of the longest piece, with some room to grow.
  static constexpr size_t kBytesPerByte = 40;

  explicit Merger(const MergeTable& table) : table_(table) {}

  // Bytes that the vocabulary lacks are left out, as they were when the model was trained.
  void append_tokens(std::string_view piece, std::vector<Token>& tokens);

 private:
  // A linked list, in which a merge keeps the left symbol.
  struct Symbol {
    Token token;
    uint32_t previous;
    uint32_t next;
  };

  // Orders the merge of a symbol with the next: by rank, then from the left.
  uint64_t priority(uint32_t symbol) const;
  void set_priority(uint32_t symbol, uint64_t value);

  const MergeTable& table_;
  std::vector<Symbol> symbols_;
  // A tournament: node i is the lesser of 2i and 2i + 1, and the leaves are the symbols. Unlike a
  // heap it holds nothing stale, and updating it has no branch to mispredict.
  std::vector<uint64_t> tree_;
};

}  // namespace shoal
