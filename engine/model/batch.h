#pragma once

#include <cstdint>
#include <vector>

#include "engine/base/numbers.h"
#include "engine/model/share.h"

namespace shoal {

// Consecutive tokens of one sequence.
struct Segment {
  uint32_t slot = 0;      // holds the recurrent state, which position zero starts afresh
  uint32_t position = 0;  // of the first token
  uint32_t length = 0;
  uint32_t outputs = 0;  // how many of the last tokens yield logits
  // KV pages for positions [0, position + length): page i holds those from i * kPageTokens.
  std::vector<uint32_t> pages;

  bool operator==(const Segment&) const = default;
};

// The ragged input of one step. Each token is a row, in the segments' order.
struct Batch {
  std::vector<Token> tokens;
  std::vector<Segment> segments;  // no two with the same slot

  uint32_t rows() const { return static_cast<uint32_t>(tokens.size()); }
  uint32_t outputs() const;
  bool operator==(const Batch&) const = default;
};

// Throws unless every count, token, slot and page is in range.
void validate(const ModelConfig& config, const Capacity& capacity, const Batch& batch);

// One of the experts that the router picked for a row.
struct ExpertChoice {
  uint32_t expert = 0;
  float weight = 0;
};

}  // namespace shoal
