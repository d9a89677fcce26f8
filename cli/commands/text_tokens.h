#pragma once

#include <filesystem>
#include <vector>

#include "coordinator/text/tokenizer/tokenizer.h"

namespace shoal::cli {

// A text file's tokens, after any BOS. As in llama-perplexity, a last newline is dropped, and
// control tokens are only text.
std::vector<Token> tokens_of(const std::filesystem::path& path, const Tokenizer& tokenizer);

// The same for a text to learn from. Its lines end as models' own texts do, however it was saved.
// If it `is_markup`, control tokens are those tokens.
std::vector<Token> tokens_to_learn_from(const std::filesystem::path& path,
                                        const Tokenizer& tokenizer, bool is_markup);

}  // namespace shoal::cli
