#pragma once

#include <cstdint>

#include "coordinator/text/tokenizer/tokenizer.h"
#include "engine/base/error.h"

namespace shoal::cli {

// Throws unless every token has a row in weights of that vocabulary.
inline void check_vocabulary(const Tokenizer& tokenizer, uint32_t vocabulary) {
  if (tokenizer.size() > vocabulary) {
    fail("the tokenizer has ", tokenizer.size(), " tokens, but the weights only ", vocabulary);
  }
}

}  // namespace shoal::cli
