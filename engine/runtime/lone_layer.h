#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/runtime/forward.h"
#include "engine/runtime/mtp_head.h"

namespace shoal {

// One layer of a model on a device, for those who take a text through a model that would not fit.
// After the last layer comes the model's *end*, which is its exit and any MTP head. It never holds
// the embedding or the output matrix, since each may be larger than several layers.
//
// Every call runs one sequence from its start. Owns its weights and caches; the back end and the
// layout must outlive it. One thread at a time may call.
class LoneLayer {
 public:
  // A matrix on the device, and where each one of its stack came from.
  struct Held {
    Matrix* matrix;
    std::vector<TensorSlice> slices;
  };

  LoneLayer(Backend& backend, const Shard::Read& read, const ModelLayout& layout, uint32_t index,
            uint32_t most_tokens, CacheType cache);

  // The floats for each token that layer `index` takes, and that the one before it gives.
  static uint32_t input_width(const ModelConfig& config, uint32_t index);

  // The first layer takes the tokens' rows of the embedding, and the end gives the rows that the
  // output matrix is to multiply.
  std::vector<float> run(std::span<const Token> tokens, std::span<const float> input);
  // For an end that has an MTP head. Only an observer of the back end learns anything from it.
  void run_mtp_head(std::span<const float> embeddings, std::span<const float> input);

  // Between runs, a caller may swap any for another of the same shape.
  std::vector<Held> matrices();

 private:
  bool is_end() const { return index_ == config_.layers(); }
  Forward begin(std::span<const Token> tokens);
  // Makes a table of these rows, and begins a step whose tokens name them in turn.
  Forward begin_with(std::span<const float> embeddings);

  Backend& backend_;
  const ModelLayout& layout_;
  const ModelConfig& config_ = layout_.config;
  uint32_t index_;
  Capacity capacity_;
  Weights weights_;
  std::vector<Rotary> rotaries_;
  Scratch scratch_;
  LayerState state_;
  std::unique_ptr<Table> table_;
  std::optional<NgramLookup> ngrams_;
  std::optional<MtpHead> mtp_;
  HostBuffers host_;
  Batch batch_;
};

}  // namespace shoal
