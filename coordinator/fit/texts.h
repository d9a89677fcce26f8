#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "coordinator/quality/chunks.h"

namespace shoal::fit {

// A text, dealt out among its uses. Each chunk begins with the model's BOS, if it takes one.
struct Texts {
  static constexpr uint32_t kLeastChunks = 4;
  static constexpr uint32_t kLeastLength = 16;

  std::string name;
  quality::Chunks calibration;  // gives the importance matrix and the experts' scores
  quality::Chunks trial;        // tells what pruning costs; empty for a model without experts
  quality::Chunks held_out;     // judges the fitted file
  std::vector<Token> probe;     // pieces of the first, which tell what rounding each tensor costs
};

// `text` has at least kLeastChunks, of which at most `most_chunks` are taken, from all over it.
// Unless `held_out` has tokens, some are set aside for it.
Texts deal_out(const quality::Chunks& text, quality::Chunks held_out, uint32_t most_chunks,
               bool has_experts);

// Appends the rows of a chunk that `shoal perplexity` would score.
void append_scored(const quality::Chunks& chunks, std::span<const float> rows,
                   std::vector<float>& scored);

}  // namespace shoal::fit
