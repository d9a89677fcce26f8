#include "coordinator/text/tokenizer/vocabulary.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <functional>

#include "coordinator/text/dialects/dialect.h"
#include "coordinator/text/dialects/harmony.h"
#include "coordinator/text/utf8.h"
#include "engine/base/error.h"

namespace shoal {
namespace {

using Kind = Vocabulary::Kind;

constexpr Token kEmptySlot = -1;
// What a file puts before a WordPiece token that begins a word.
constexpr std::string_view kWordMark = "\u2581";

// GPT-2's alphabet: a printable byte stands for itself, and the rest take U+0100 onwards.
constexpr auto kByteOfLetter = [] {
  std::array<int16_t, 256 + 68> bytes{};
  bytes.fill(-1);
  size_t spare = 256;
  for (int16_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    bytes[printable ? byte : spare++] = byte;
  }
  return bytes;
}();

// Files often name only one of the tokens with which their model ends a reply.
bool is_end_text(std::string_view text) {
  static constexpr auto kEndsOfInfill =
      std::to_array<std::string_view>({"<|fim_pad|>", "<|repo_name|>", "<|file_sep|>"});
  const auto has_it = [&](std::span<const std::string_view> texts) {
    return std::ranges::count(texts, text) != 0;
  };
  return has_it(kEndsOfInfill) || std::ranges::any_of(all_dialects(), has_it, &Dialect::end_tokens);
}

// A pre-tokenizer parts letters from the signs around them, so no text leads to such a token. It
// is only ever reached as a special one, whatever type a fine-tune's converter gave it.
bool is_spelt_as_control(std::string_view text) {
  const auto is_letter = [](char byte) { return std::isalpha(static_cast<uint8_t>(byte)) != 0; };
  const bool has_bars = (text.starts_with("<|") && text.ends_with("|>")) ||
                        (text.starts_with("<｜") && text.ends_with("｜>"));
  const bool is_one_token = text.find('>') + 1 == text.size();
  return has_bars && is_one_token && std::ranges::any_of(text, is_letter);
}

Kind kind_of_type(int64_t type, size_t token) {
  switch (type) {
    case 0:  // undefined
    case 1:  // normal
    case 6:  // byte
      return Kind::kOrdinary;
    case 2:  // unknown
    case 3:
      return Kind::kControl;
    case 4:
      return Kind::kUserDefined;
    case 5:
      return Kind::kUnused;
    default:
      fail("token ", token, " has the unknown type ", type);
  }
}

}  // namespace

void append_spelt_bytes(std::string_view spelling, std::string& bytes) {
  while (!spelling.empty()) {
    const utf8::Character letter = utf8::decode(spelling);
    if (letter.code < kByteOfLetter.size() && kByteOfLetter[letter.code] >= 0) {
      bytes += static_cast<char>(kByteOfLetter[letter.code]);
    } else {
      bytes += spelling.substr(0, letter.size);
    }
    spelling.remove_prefix(letter.size);
  }
}

Vocabulary::Vocabulary(const gguf::Metadata& metadata)
    : has_word_pieces_(metadata.get_or<std::string_view>("tokenizer.ggml.model", "") == "bert") {
  read_tokens(metadata);
  bos_ = read_id(metadata, "bos");
  eos_ = read_id(metadata, "eos");
  find_end_tokens(metadata);
  build_indexes();
  if (has_word_pieces_) find_word_piece_tokens(metadata);
}

// Files name these under various keys, or not at all.
void Vocabulary::find_word_piece_tokens(const gguf::Metadata& metadata) {
  const auto find = [&](std::string_view role, std::string_view text, std::optional<Token> other) {
    if (const std::optional<Token> named = read_id(metadata, role)) return named;
    return other ? other : find_special(text);
  };
  bos_ = find("cls", "[CLS]", bos_);
  eos_ = find("seperator", "[SEP]", eos_);  // the key is spelt so
  unknown_ = find("unknown", "[UNK]", std::nullopt);
}

void Vocabulary::read_tokens(const gguf::Metadata& metadata) {
  const auto& spellings = metadata.get<std::vector<std::string_view>>("tokenizer.ggml.tokens");
  const auto* types = metadata.find<std::vector<int64_t>>("tokenizer.ggml.token_type");
  if (spellings.empty() || spellings.size() > INT32_MAX) {
    fail("the vocabulary has ", spellings.size(), " tokens");
  }
  if (types != nullptr && types->size() != spellings.size()) {
    fail("the vocabulary has ", spellings.size(), " tokens but ", types->size(), " token types");
  }
  offsets_.push_back(0);
  for (size_t token = 0; token < spellings.size(); ++token) {
    Kind kind = types != nullptr ? kind_of_type((*types)[token], token) : Kind::kOrdinary;
    if (spellings[token].starts_with('<')) {
      if (kind == Kind::kOrdinary && is_spelt_as_control(spellings[token])) kind = Kind::kControl;
      if (kind == Kind::kOrdinary && is_dialect_tag(spellings[token])) kind = Kind::kUserDefined;
      if (std::ranges::count(harmony::kMarkers, spellings[token]) != 0) kind = Kind::kControl;
    }
    if (is_end_text(spellings[token])) {
      kind = Kind::kControl;
      end_tokens_.push_back(static_cast<Token>(token));
    }
    if (kind == Kind::kOrdinary && has_word_pieces_) {
      const bool begins_word = spellings[token].starts_with(kWordMark);
      if (begins_word) bytes_ += ' ';
      bytes_ += spellings[token].substr(begins_word ? kWordMark.size() : 0);
    } else if (kind == Kind::kOrdinary) {
      append_spelt_bytes(spellings[token], bytes_);
    } else if (kind != Kind::kUnused) {
      bytes_ += spellings[token];
    }
    kinds_.push_back(kind);
    offsets_.push_back(bytes_.size());
  }
}

std::optional<Token> Vocabulary::read_id(const gguf::Metadata& metadata,
                                         std::string_view role) const {
  const std::string key = concat("tokenizer.ggml.", role, "_token_id");
  const auto id = metadata.get_or<int64_t>(key, -1);
  if (id == -1 || id == UINT32_MAX) return std::nullopt;
  if (!contains(id)) fail(key, " is ", id, ", but the vocabulary has ", size(), " tokens");
  return static_cast<Token>(id);
}

void Vocabulary::find_end_tokens(const gguf::Metadata& metadata) {
  // Other models end their turn with <|end|>, so converters may name it. Harmony's turn goes on.
  const bool is_harmony = std::ranges::any_of(
      end_tokens_, [this](Token token) { return bytes(token) == harmony::kReturn; });
  for (const char* role : {"eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep"}) {
    const std::optional<Token> token = read_id(metadata, role);
    if (!token || (is_harmony && bytes(*token) == harmony::kEnd)) continue;
    if (kinds_[*token] == Kind::kUserDefined) kinds_[*token] = Kind::kControl;
    end_tokens_.push_back(*token);
  }
  std::ranges::sort(end_tokens_);
  end_tokens_.erase(std::ranges::unique(end_tokens_).begin(), end_tokens_.end());
}

// Of tokens that spell the same, the indexes find the first.
void Vocabulary::build_indexes() {
  ordinary_.assign(std::bit_ceil(size_t{2} * size()), kEmptySlot);
  for (Token token = 0; contains(token); ++token) {
    const std::string_view text = bytes(token);
    if (text.empty()) continue;
    if (kind(token) == Kind::kOrdinary) {
      Token& slot = ordinary_[slot_of(text)];
      if (slot == kEmptySlot) slot = token;
    } else {
      specials_.push_back(token);
      if (special_initials_.find(text[0]) == std::string::npos) special_initials_ += text[0];
    }
  }
  std::ranges::stable_sort(specials_, {}, [this](Token token) { return bytes(token); });
}

size_t Vocabulary::slot_of(std::string_view text) const {
  const size_t mask = ordinary_.size() - 1;
  size_t slot = std::hash<std::string_view>()(text) & mask;
  while (ordinary_[slot] != kEmptySlot && bytes(ordinary_[slot]) != text) slot = (slot + 1) & mask;
  return slot;
}

std::optional<Token> Vocabulary::find_ordinary(std::string_view text) const {
  const Token token = ordinary_[slot_of(text)];
  if (token == kEmptySlot) return std::nullopt;
  return token;
}

std::optional<Token> Vocabulary::find_special(std::string_view text) const {
  const std::optional<Token> token = longest_special_at(text);
  return token && bytes(*token) == text ? token : std::nullopt;
}

std::optional<Vocabulary::SpecialMatch> Vocabulary::first_special_in(std::string_view text) const {
  for (size_t at = text.find_first_of(special_initials_); at != std::string_view::npos;
       at = text.find_first_of(special_initials_, at + 1)) {
    if (const std::optional<Token> token = longest_special_at(text.substr(at))) {
      return SpecialMatch{at, bytes(*token).size(), *token};
    }
  }
  return std::nullopt;
}

// The sorted list serves as a trie: each byte narrows the run of tokens that begin as `text` does.
std::optional<Token> Vocabulary::longest_special_at(std::string_view text) const {
  std::optional<Token> longest;
  std::span<const Token> run = specials_;
  for (size_t depth = 0; depth < text.size() && !run.empty(); ++depth) {
    const auto byte_at_depth = [&](Token token) {
      return depth < bytes(token).size() ? static_cast<uint8_t>(bytes(token)[depth]) : -1;
    };
    const int wanted = static_cast<uint8_t>(text[depth]);
    run = std::ranges::equal_range(run, wanted, {}, byte_at_depth);
    if (!run.empty() && bytes(run.front()).size() == depth + 1) longest = run.front();
  }
  return longest;
}

}  // namespace shoal
