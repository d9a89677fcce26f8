#include "engine/model/batch.h"

#include <algorithm>

#include "engine/base/error.h"

namespace shoal {
namespace {

void validate(const Capacity& capacity, const Segment& segment) {
  if (segment.slot >= capacity.slots) {
    fail("a step names slot ", segment.slot, " of ", capacity.slots);
  }
  if (segment.length == 0 || segment.outputs > segment.length) {
    fail("a step asks for ", segment.outputs, " outputs from ", segment.length, " tokens");
  }
  const uint64_t end = uint64_t{segment.position} + segment.length;
  if (std::min<uint64_t>(segment.pages.size(), capacity.pages) * kPageTokens < end) {
    fail("a step has too few pages for a sequence of ", end, " tokens");
  }
  for (const uint32_t page : segment.pages) {
    if (page >= capacity.pages) fail("a step names page ", page, " of ", capacity.pages);
  }
}

}  // namespace

uint32_t Batch::outputs() const {
  uint32_t sum = 0;
  for (const Segment& segment : segments) sum += segment.outputs;
  return sum;
}

void validate(const ModelConfig& config, const Capacity& capacity, const Batch& batch) {
  if (batch.tokens.empty() || batch.tokens.size() > capacity.step_tokens) {
    fail("a step has ", batch.tokens.size(), " tokens, outside 1 to ", capacity.step_tokens);
  }
  for (const Token token : batch.tokens) {
    if (token < 0 || static_cast<uint32_t>(token) >= config.vocabulary) {
      fail("token ", token, " is outside the vocabulary of ", config.vocabulary);
    }
  }
  uint64_t rows = 0;
  std::vector<bool> taken(capacity.slots);
  for (const Segment& segment : batch.segments) {
    validate(capacity, segment);
    if (taken[segment.slot]) fail("a step names slot ", segment.slot, " twice");
    taken[segment.slot] = true;
    rows += segment.length;
  }
  if (rows != batch.rows())
    fail("a step's segments cover ", rows, " of its ", batch.rows(), " tokens");
  if (batch.outputs() > capacity.step_outputs) {
    fail("a step asks for ", batch.outputs(), " outputs, over the limit of ",
         capacity.step_outputs);
  }
}

}  // namespace shoal
