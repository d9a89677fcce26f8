#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/numbers.h"
#include "engine/gguf/metadata.h"

namespace shoal {

// Files spell each byte of an ordinary token as one printable character. Appends those bytes.
void append_spelt_bytes(std::string_view spelling, std::string& bytes);

// A model's tokens: what each spells, and what part it plays. Immutable, so any thread may call.
class Vocabulary {
 public:
  enum class Kind : uint8_t { kOrdinary, kControl, kUserDefined, kUnused };

  struct SpecialMatch {
    size_t position;
    size_t size;
    Token token;
  };

  explicit Vocabulary(const gguf::Metadata& metadata);

  uint32_t size() const { return static_cast<uint32_t>(kinds_.size()); }
  bool contains(int64_t token) const { return token >= 0 && token < size(); }
  Kind kind(Token token) const { return kinds_[token]; }
  std::string_view bytes(Token token) const {
    return {bytes_.data() + offsets_[token], bytes_.data() + offsets_[token + 1]};
  }

  std::optional<Token> find_ordinary(std::string_view text) const;
  std::optional<Token> find_special(std::string_view text) const;
  // The leftmost control or user-defined token in `text`, and the longest of those.
  std::optional<SpecialMatch> first_special_in(std::string_view text) const;

  std::optional<Token> bos() const { return bos_; }
  std::optional<Token> eos() const { return eos_; }
  // Only WordPiece has this. Its first and last tokens of a text serve as those two.
  std::optional<Token> unknown() const { return unknown_; }
  std::span<const Token> end_tokens() const { return end_tokens_; }

 private:
  void read_tokens(const gguf::Metadata& metadata);
  std::optional<Token> read_id(const gguf::Metadata& metadata, std::string_view role) const;
  void find_end_tokens(const gguf::Metadata& metadata);
  void find_word_piece_tokens(const gguf::Metadata& metadata);
  void build_indexes();
  size_t slot_of(std::string_view text) const;
  std::optional<Token> longest_special_at(std::string_view text) const;

  std::string bytes_;  // of all tokens, end to end
  std::vector<size_t> offsets_;
  std::vector<Kind> kinds_;
  std::vector<Token> ordinary_;  // a hash table, by their bytes
  std::vector<Token> specials_;  // sorted by their bytes
  std::string special_initials_;
  bool has_word_pieces_;
  std::optional<Token> unknown_;
  std::optional<Token> bos_;
  std::optional<Token> eos_;
  std::vector<Token> end_tokens_;
};

}  // namespace shoal
