#pragma once

#include <cstdint>

#include "coordinator/text/tokenizer/tokenizer.h"
#include "engine/base/error.h"
#include "engine/model/config.h"

namespace shoal::cli {

// Throws unless every token has a row in weights of that vocabulary.
inline void check_vocabulary(const Tokenizer& tokenizer, uint32_t vocabulary) {
  if (tokenizer.size() > vocabulary) {
    fail("the tokenizer has ", tokenizer.size(), " tokens, but the weights only ", vocabulary);
  }
}

// Throws unless the model predicts tokens, which that command of ours needs.
inline void require_generating(const ModelConfig& config, const char* command) {
  if (config.generates()) return;
  fail("`shoal ", command, "` needs a model that generates text, and this one is for ",
       config.summary == Summary::kScore ? "reranking" : "embeddings");
}

}  // namespace shoal::cli
