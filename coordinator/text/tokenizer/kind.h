#pragma once

#include <optional>
#include <string_view>

#include "coordinator/text/tokenizer/pre_tokenizer.h"
#include "engine/base/error.h"
#include "engine/gguf/metadata.h"

namespace shoal {

// That of a byte-level BPE, or nothing for WordPiece. Throws for a tokenizer of any other kind. It
// reads no vocabulary, and so is quick.
inline std::optional<PreTokenizer> pre_tokenizer_of(const gguf::Metadata& metadata) {
  const auto model = metadata.get<std::string_view>("tokenizer.ggml.model");
  if (model == "bert") return std::nullopt;
  if (model != "gpt2") {
    fail("the tokenizer model '", model, "' is not supported (only gpt2, which is byte-level BPE, ",
         "and bert, which is WordPiece)");
  }
  return std::make_optional<PreTokenizer>(metadata.get<std::string_view>("tokenizer.ggml.pre"));
}

}  // namespace shoal
