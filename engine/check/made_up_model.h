#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "engine/runtime/forward.h"
#include "engine/runtime/head_sampler.h"

namespace shoal::check {

// The shapes of Qwen3.5 "2B", "27B", "35B-A3B" or "122B-A10B", or "tiny" ones of the same kinds for
// an emulator. Throws an Error for any other name.
ModelConfig real_shapes(std::string_view name);

// The same with only its first four layers, 4,096 tokens and 16 experts, if it has more.
ModelConfig cut_down(ModelConfig config);

// The same with windows and indexers' budgets that a few dozen tokens outgrow.
ModelConfig with_short_reach(ModelConfig config);

// A matrix of any size, quickly: it repeats a few random rows.
Matrix made_up_matrix(Backend& backend, const MatrixShape& shape);

// A whole model with random weights and one sequence, which are the same on every back end. The
// back end must outlive it. One thread at a time may call.
class MadeUpModel {
 public:
  // For a device that computes nothing, matrices need not be filled.
  enum class Matrices : uint8_t { kRandom, kUnfilled };

  // With room for steps of `step_tokens`, up to `context`.
  MadeUpModel(Backend& backend, ModelConfig config, WeightType type, uint32_t step_tokens,
              uint32_t context, Matrices matrices = Matrices::kRandom);

  // Each of these runs a step of `tokens`, with `position` before them. They end in the last
  // token's logits, and in a draw from those.
  std::vector<float> logits(uint32_t position, uint32_t tokens);
  void draw(uint32_t position, uint32_t tokens, Peers peers = {});
  // The usual time of that.
  double step_seconds(uint32_t position, uint32_t tokens);
  // Fills the caches up to `position`.
  void read_prompt(uint32_t position);
  // The bytes of weights that one token reads.
  uint64_t token_bytes() const { return token_bytes_; }

 private:
  Forward start_step(uint32_t position, uint32_t tokens, Peers peers);
  Matrix matrix(const TensorSlice& slice, uint32_t stacked = 1);
  std::unique_ptr<Buffer> vector(const TensorSlice& slice, uint32_t stacked = 1);
  template <typename Held, typename Slices>
  Held tensors(const Slices& slices);
  LayerWeights layer(const LayerLayout& layout);
  ExpertBank bank(std::span<const NetworkLayout> experts);

  Backend& backend_;
  ModelConfig config_;
  std::vector<Rotary> rotaries_;
  Matrices matrices_;
  uint32_t step_tokens_;
  uint64_t token_bytes_ = 0;
  Scratch scratch_;
  Weights weights_;
  std::vector<LayerState> states_;
  std::unique_ptr<Table> table_;
  std::optional<NgramLookup> ngrams_;
  Batch batch_;  // of the step under way
  HostBuffers host_;
  std::vector<float> rows_;
  HeadSampler sampler_{rows_};
};

// A sequence's next `tokens`, in pages 0, 1 and so on.
Batch lone_sequence(uint32_t position, uint32_t tokens);

}  // namespace shoal::check
