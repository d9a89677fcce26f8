#pragma once

#include <functional>
#include <string_view>

#include "coordinator/text/tokenizer/vocabulary.h"
#include "engine/gguf/metadata.h"

namespace shoal {

// BERT's tokenizer. It cuts text into words at spaces, punctuation and Chinese characters, and each
// word into the longest pieces that the vocabulary has. Immutable, so any thread may call.
class WordPiece {
 public:
  // The vocabulary must outlive it. Throws an Error if that has no token for unknown words.
  WordPiece(const gguf::Metadata& metadata, const Vocabulary& vocabulary);

  void encode(std::string_view text, const std::function<void(Token)>& add) const;

 private:
  class Word;

  const Vocabulary& vocabulary_;
  Token unknown_;
  bool lowers_case_;
  bool strips_accents_;
};

}  // namespace shoal
