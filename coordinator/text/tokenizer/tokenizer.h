#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "coordinator/text/marked_text.h"
#include "coordinator/text/tokenizer/memory_meter.h"
#include "engine/base/numbers.h"
#include "engine/gguf/metadata.h"

namespace shoal {

// Byte-level BPE or WordPiece, with a model file's vocabulary. Text may be any bytes, and is
// brought to NFC where the model's own tokenizer does so. Copies what it needs from the metadata.
// Immutable, so any thread may call.
class Tokenizer {
 public:
  // Throws if the vocabulary is malformed, or of a kind that we do not have.
  explicit Tokenizer(const gguf::Metadata& metadata);
  ~Tokenizer();

  // Special tokens match anywhere in `text`. Adds no BOS.
  std::vector<Token> encode(std::string_view text, const MemoryMeter& meter = {}) const;
  // Special tokens match only in the template's text, but merges run across origins. Adds no BOS.
  std::vector<Token> encode(const MarkedText& text, const MemoryMeter& meter = {}) const;

  // Puts BOS in front, if the model wants one and it is not there yet.
  std::vector<Token> with_bos(std::vector<Token> tokens) const;

  // Puts EOS behind a text that is to be embedded or scored, unless the model wants none there.
  std::vector<Token> closed(std::vector<Token> tokens) const;

  // Tokens are 0 to size() - 1.
  uint32_t size() const;
  // What a token spells, which need not be whole characters. Empty for one out of range, since
  // a model may have more rows of logits than tokens.
  std::string_view bytes(Token token) const;
  // Control tokens, such as <|im_end|>, are never shown as part of a reply.
  bool is_control(Token token) const;
  // The control or user-defined token that is spelt `text`.
  std::optional<Token> find_special(std::string_view text) const;

  std::optional<Token> bos() const;
  std::optional<Token> eos() const;
  // Every token that ends generation, in increasing order.
  std::span<const Token> end_tokens() const;

 private:
  struct Parts;
  class Encoder;

  std::unique_ptr<const Parts> parts_;
};

}  // namespace shoal
