#include "coordinator/text/tokenizer/merges.h"

#include <algorithm>
#include <bit>
#include <string>

#include "coordinator/text/utf8.h"
#include "engine/base/error.h"

namespace shoal {
namespace {

constexpr uint64_t kNoMerge = uint64_t{MergeTable::kNever} << 32;

}  // namespace

MergeTable::MergeTable(const Vocabulary& vocabulary, std::span<const std::string_view> merges)
    : slots_(std::bit_ceil(2 * merges.size() + 1)), results_(merges.size(), kNoToken) {
  const auto find = [&](std::string_view text) {
    return vocabulary.find_ordinary(text).value_or(kNoToken);
  };
  for (size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
    byte_tokens_[byte] = find(std::string(1, static_cast<char>(byte)));
  }

  std::string joined;
  for (uint32_t rank = 0; rank < merges.size(); ++rank) {
    const std::string_view merge = merges[rank];
    const size_t space = merge.find(' ');
    if (space == std::string_view::npos) {
      fail("merge ", rank, " of the vocabulary, '", utf8::repair(merge.substr(0, 80)),
           "', is not two tokens");
    }
    joined.clear();
    append_spelt_bytes(merge.substr(0, space), joined);
    const size_t left_size = joined.size();
    append_spelt_bytes(merge.substr(space + 1), joined);
    const Token left = find(std::string_view(joined).substr(0, left_size));
    const Token right = find(std::string_view(joined).substr(left_size));
    results_[rank] = find(joined);
    // A trimmed vocabulary may keep the merges of tokens that it dropped. And a client's text must
    // not be able to merge its way to a special token.
    if (left == kNoToken || right == kNoToken || results_[rank] == kNoToken) continue;

    Slot& slot = slots_[slot_of(left, right)];
    if (slot.rank == kNever) slot = {left, right, rank};
  }
}

size_t MergeTable::slot_of(Token left, Token right) const {
  const uint64_t pair = static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right);
  const size_t mask = slots_.size() - 1;
  for (size_t at = (pair * 0x9e3779b97f4a7c15U) >> 32;; ++at) {
    const Slot& slot = slots_[at & mask];
    if (slot.rank == kNever || (slot.left == left && slot.right == right)) return at & mask;
  }
}

void Merger::append_tokens(std::string_view piece, std::vector<Token>& tokens) {
  if (piece.size() > INT32_MAX) fail("cannot tokenize a word of ", piece.size(), " bytes");
  symbols_.resize(piece.size());
  uint32_t count = 0;
  for (const char byte : piece) {
    symbols_[count] = {table_.token_of(byte), count - 1, count + 1};
    if (symbols_[count].token != MergeTable::kNoToken) ++count;
  }
  if (count == 0) return;
  symbols_.resize(count);

  tree_.resize(size_t{2} * count);
  for (uint32_t symbol = 0; symbol < count; ++symbol) tree_[count + symbol] = priority(symbol);
  for (size_t node = count - 1; node > 0; --node) {
    tree_[node] = std::min(tree_[2 * node], tree_[2 * node + 1]);
  }

  while (tree_[1] < kNoMerge) {
    const auto left = static_cast<uint32_t>(tree_[1]);
    Symbol& merged = symbols_[left];
    const uint32_t right = merged.next;
    merged.token = table_.result(tree_[1] >> 32);
    merged.next = symbols_[right].next;
    if (merged.next < count) symbols_[merged.next].previous = left;

    // Both lookups come first, so that their cache misses overlap.
    const uint64_t with_next = priority(left);
    if (left > 0) set_priority(merged.previous, priority(merged.previous));
    set_priority(right, kNoMerge);
    set_priority(left, with_next);
  }

  for (uint32_t symbol = 0; symbol < count; symbol = symbols_[symbol].next) {
    tokens.push_back(symbols_[symbol].token);
  }
}

uint64_t Merger::priority(uint32_t symbol) const {
  const Symbol& left = symbols_[symbol];
  if (left.next == symbols_.size()) return kNoMerge;
  return uint64_t{table_.rank(left.token, symbols_[left.next].token)} << 32 | symbol;
}

void Merger::set_priority(uint32_t symbol, uint64_t value) {
  size_t node = symbols_.size() + symbol;
  for (; node > 1; node /= 2) {
    tree_[node] = value;
    value = std::min(value, tree_[node ^ 1]);
  }
  tree_[1] = value;
}

}  // namespace shoal
