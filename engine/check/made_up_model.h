#pragma once

#include <span>
#include <string_view>

#include "engine/runtime/forward.h"

namespace shoal::check {

// The shapes of Qwen3.5 "2B", "27B", "35B-A3B" or "122B-A10B". Throws an Error for any other name.
ModelConfig real_shapes(std::string_view name);

// A matrix of any size, quickly: it repeats a few random rows.
Matrix made_up_matrix(Backend& backend, const MatrixShape& shape);

// A whole model with random weights and one sequence, to time. The back end must outlive it.
class MadeUpModel {
 public:
  // With room for steps of `step_tokens`, up to `context`.
  MadeUpModel(Backend& backend, ModelConfig config, WeightType type, uint32_t step_tokens,
              uint32_t context);

  // From the tokens' upload to the draw, with `position` tokens before them.
  double step_seconds(uint32_t position, uint32_t tokens);
  // The bytes of weights that one token reads.
  uint64_t token_bytes() const { return token_bytes_; }

 private:
  Matrix matrix(const TensorSlice& slice, uint32_t stacked = 1);
  std::unique_ptr<Buffer> vector(const TensorSlice& slice);
  LayerWeights layer(const LayerLayout& layout);
  ExpertBank bank(std::span<const NetworkLayout> experts);

  Backend& backend_;
  ModelConfig config_;
  Rotary rotary_;
  uint64_t token_bytes_ = 0;
  Scratch scratch_;
  Weights weights_;
  std::vector<LayerState> states_;
};

// A sequence's next `tokens`, in pages 0, 1 and so on.
Batch lone_sequence(uint32_t position, uint32_t tokens);

}  // namespace shoal::check
