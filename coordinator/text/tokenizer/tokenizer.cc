#include "coordinator/text/tokenizer/tokenizer.h"

#include <algorithm>
#include <bit>
#include <deque>
#include <functional>
#include <string>
#include <utility>

#include "coordinator/text/tokenizer/composition.h"
#include "coordinator/text/tokenizer/kind.h"
#include "coordinator/text/tokenizer/merges.h"
#include "coordinator/text/tokenizer/pre_tokenizer.h"
#include "coordinator/text/tokenizer/vocabulary.h"
#include "coordinator/text/tokenizer/word_piece.h"
#include "engine/base/error.h"

namespace shoal {

struct Tokenizer::Parts {
  explicit Parts(const gguf::Metadata& metadata)
      : pre_tokenizer(pre_tokenizer_of(metadata)),
        vocabulary(metadata),
        closes_texts(metadata.get_or("tokenizer.ggml.add_eos_token", true)) {
    if (!pre_tokenizer) {
      word_piece.emplace(metadata, vocabulary);
      wants_bos = closes_texts = true;
      return;
    }
    merges.emplace(vocabulary,
                   metadata.get<std::vector<std::string_view>>("tokenizer.ggml.merges"));
    wants_bos = metadata.get_or("tokenizer.ggml.add_bos_token", pre_tokenizer->habits().adds_bos);
    composes = metadata.get_or("tokenizer.ggml.normalizer.nfc", pre_tokenizer->habits().composes);
  }

  // It has either the first two of these, or the third.
  std::optional<PreTokenizer> pre_tokenizer;
  std::optional<MergeTable> merges;
  std::optional<WordPiece> word_piece;

  Vocabulary vocabulary;
  bool closes_texts;
  bool wants_bos = false;
  bool composes = false;
};

// The state of one call to `encode`.
class Tokenizer::Encoder {
 public:
  Encoder(const Parts& parts, std::string_view text, const MemoryMeter& meter)
      : parts_(parts),
        meter_(meter),
        rest_(text),
        seen_(std::bit_ceil(std::min(text.size() / 16, kMostRemembered))) {
    if (parts.merges) merger_.emplace(*parts.merges);
  }

  // Encodes up to the last special token in `run`, which is a part of the text not yet reached.
  void match_specials_in(std::string_view run) {
    while (const auto special = parts_.vocabulary.first_special_in(run)) {
      const size_t before = run.data() + special->position - rest_.data();
      add_plain(rest_.substr(0, before));
      make_room(1);
      tokens_.push_back(special->token);
      rest_.remove_prefix(before + special->size);
      run.remove_prefix(special->position + special->size);
    }
  }

  std::vector<Token> finish() {
    add_plain(rest_);
    return std::move(tokens_);
  }

 private:
  static constexpr size_t kMostRemembered = 1 << 15;

  // An earlier piece, and where its tokens are.
  struct Seen {
    std::string_view piece;
    size_t begin = 0;
    size_t end = 0;
  };

  void add_plain(std::string_view text) {
    if (parts_.word_piece) {
      return parts_.word_piece->encode(text, [this](Token token) {
        make_room(1);
        tokens_.push_back(token);
      });
    }
    if (parts_.composes && may_compose(text)) {
      text = composed_.emplace_back(compose(text));
    }
    PreTokenizer::Pieces pieces(*parts_.pre_tokenizer, text);
    for (std::string_view piece = pieces.next(); !piece.empty(); piece = pieces.next()) {
      make_room(piece.size());
      // Most words of a text are repeats, and need no merging.
      Seen& seen = seen_[std::hash<std::string_view>()(piece) & (seen_.size() - 1)];
      if (seen.piece == piece) {
        for (size_t i = seen.begin; i < seen.end; ++i) tokens_.push_back(tokens_[i]);
      } else {
        const size_t begin = tokens_.size();
        add_new(piece);
        seen = {piece, begin, tokens_.size()};
      }
    }
  }

  void add_new(std::string_view piece) {
    if (parts_.pre_tokenizer->habits().takes_whole_pieces) {
      if (const std::optional<Token> whole = parts_.vocabulary.find_ordinary(piece)) {
        tokens_.push_back(*whole);
        return;
      }
    }
    if (piece.size() > longest_piece_) {
      meter_.take(Merger::kBytesPerByte * (piece.size() - longest_piece_));
      longest_piece_ = piece.size();
    }
    merger_->append_tokens(piece, tokens_);
  }

  void make_room(size_t more_tokens) {
    if (tokens_.size() + more_tokens <= tokens_.capacity()) return;
    const size_t room = std::max(2 * tokens_.capacity(), tokens_.size() + more_tokens);
    meter_.take(room * sizeof(Token));
    tokens_.reserve(room);
  }

  const Parts& parts_;
  const MemoryMeter& meter_;
  std::string_view rest_;
  std::optional<Merger> merger_;
  size_t longest_piece_ = 0;
  std::deque<std::string> composed_;  // `seen_` points into these too
  std::vector<Seen> seen_;            // by hash; a collision forgets the earlier piece
  std::vector<Token> tokens_;
};

Tokenizer::Tokenizer(const gguf::Metadata& metadata) : parts_(std::make_unique<Parts>(metadata)) {
  if (parts_->wants_bos && !bos()) {
    fail("the tokenizer wants a BOS token, but tokenizer.ggml.bos_token_id names none");
  }
}

Tokenizer::~Tokenizer() = default;

std::vector<Token> Tokenizer::encode(std::string_view text, const MemoryMeter& meter) const {
  Encoder encoder(*parts_, text, meter);
  encoder.match_specials_in(text);
  return encoder.finish();
}

std::vector<Token> Tokenizer::encode(const MarkedText& text, const MemoryMeter& meter) const {
  Encoder encoder(*parts_, text.str(), meter);
  text.for_each_run([&](std::string_view run, Origin origin) {
    if (origin == Origin::kTemplate) encoder.match_specials_in(run);
  });
  return encoder.finish();
}

std::vector<Token> Tokenizer::with_bos(std::vector<Token> tokens) const {
  const std::optional<Token> first = bos();
  if (parts_->wants_bos && first && (tokens.empty() || tokens.front() != *first)) {
    tokens.insert(tokens.begin(), *first);
  }
  return tokens;
}

std::vector<Token> Tokenizer::closed(std::vector<Token> tokens) const {
  const std::optional<Token> last = eos();
  if (parts_->closes_texts && last) tokens.push_back(*last);
  return tokens;
}

uint32_t Tokenizer::size() const { return parts_->vocabulary.size(); }

std::string_view Tokenizer::bytes(Token token) const {
  return parts_->vocabulary.contains(token) ? parts_->vocabulary.bytes(token) : std::string_view();
}

bool Tokenizer::is_control(Token token) const {
  return parts_->vocabulary.contains(token) &&
         parts_->vocabulary.kind(token) == Vocabulary::Kind::kControl;
}

std::optional<Token> Tokenizer::find_special(std::string_view text) const {
  return parts_->vocabulary.find_special(text);
}

std::optional<Token> Tokenizer::bos() const { return parts_->vocabulary.bos(); }
std::optional<Token> Tokenizer::eos() const { return parts_->vocabulary.eos(); }
std::span<const Token> Tokenizer::end_tokens() const { return parts_->vocabulary.end_tokens(); }

}  // namespace shoal
