#include "coordinator/text/tokenizer/word_piece.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <string>
#include <vector>

#include "coordinator/text/utf8.h"
#include "engine/base/error.h"

namespace shoal {
namespace {

using Code = utf8proc_int32_t;

// A longer word is unknown, whatever its pieces.
constexpr size_t kLongestWord = 100;

bool is_between(Code code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= first && category <= last;
}

bool is_space(Code code) {
  return code == '\t' || code == '\n' || code == '\r' ||
         is_between(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_dropped(Code code) {
  return code == 0xfffd || is_between(code, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO);
}

bool is_punctuation(Code code) {
  return code < 0x80 ? std::ispunct(code) != 0
                     : is_between(code, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
}

// The blocks as Hugging Face's tokenizers have them, with the gap that it leaves in Extension E.
bool is_chinese(Code code) {
  constexpr std::array<std::array<Code, 2>, 7> kBlocks = {{{0x3400, 0x4dbf},
                                                           {0x4e00, 0x9fff},
                                                           {0xf900, 0xfaff},
                                                           {0x20000, 0x2a6df},
                                                           {0x2a700, 0x2b81f},
                                                           {0x2b920, 0x2ceaf},
                                                           {0x2f800, 0x2fa1f}}};
  return code >= kBlocks[0][0] && std::ranges::any_of(kBlocks, [&](const auto& block) {
           return code >= block[0] && code <= block[1];
         });
}

}  // namespace

// The word at hand. It begins with a space, as the pieces that may begin one do.
class WordPiece::Word {
 public:
  Word(const WordPiece& rules, const std::function<void(Token)>& add) : rules_(rules), add_(add) {}

  void take(Code code) {
    if (rules_.strips_accents_ && utf8proc_category(code) == UTF8PROC_CATEGORY_MN) return;
    if (rules_.lowers_case_) code = utf8proc_tolower(code);
    const bool stands_alone = is_punctuation(code) || is_chinese(code);
    if (stands_alone) finish();
    if (++characters_ <= kLongestWord) bytes_ += utf8::encode(code);
    if (stands_alone) finish();
  }

  void finish() {
    if (characters_ == 0) return;
    if (characters_ > kLongestWord || !find_pieces()) pieces_ = {rules_.unknown_};
    std::ranges::for_each(pieces_, std::cref(add_));
    bytes_.resize(1);
    characters_ = 0;
  }

 private:
  bool find_pieces() {
    pieces_.clear();
    for (std::string_view rest = bytes_; !rest.empty();) {
      std::optional<Token> piece;
      size_t size = rest.size();
      while (size != 0 && !(piece = rules_.vocabulary_.find_ordinary(rest.substr(0, size)))) --size;
      if (!piece) return false;
      pieces_.push_back(*piece);
      rest.remove_prefix(size);
    }
    return true;
  }

  const WordPiece& rules_;
  const std::function<void(Token)>& add_;
  std::string bytes_ = " ";
  size_t characters_ = 0;
  std::vector<Token> pieces_;
};

WordPiece::WordPiece(const gguf::Metadata& metadata, const Vocabulary& vocabulary)
    : vocabulary_(vocabulary),
      unknown_(vocabulary.unknown().value_or(-1)),
      lowers_case_(metadata.get_or("tokenizer.ggml.normalizer.lowercase", true)),
      strips_accents_(metadata.get_or("tokenizer.ggml.normalizer.strip_accents", lowers_case_)) {
  if (!vocabulary.unknown()) fail("the vocabulary has no token for unknown words");
}

void WordPiece::encode(std::string_view text, const std::function<void(Token)>& add) const {
  Word word(*this, add);
  while (!text.empty()) {
    const utf8::Character next = utf8::decode(text);
    text.remove_prefix(next.size);
    const auto code = static_cast<Code>(next.code);
    if (is_space(code)) word.finish();
    if (is_space(code) || is_dropped(code)) continue;
    // No character comes apart into more.
    std::array<Code, 4> parts = {code};
    utf8proc_ssize_t count = 1;
    if (strips_accents_ && code >= 0x80) {
      count =
          utf8proc_decompose_char(code, parts.data(), parts.size(), UTF8PROC_DECOMPOSE, nullptr);
    }
    for (const Code part : std::span(parts).first(count)) word.take(part);
  }
  word.finish();
}

}  // namespace shoal
