// Which tensors a model is made of and where they lie, checked against its hyperparameters.
// Made from headers alone, so the coordinator plans with it and workers load from it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/gguf/file.h"
#include "engine/model/block_tensors.h"
#include "engine/model/config.h"
#include "engine/model/tensor_source.h"

namespace shoal {

// One for each block of a Layer.
using LayerLayout = std::vector<BlockLayout>;

// The layer's routed experts, if it has any.
std::span<const NetworkLayout> experts_of(const LayerLayout& layer);

// The multi-token prediction head, which guesses the token after next.
template <typename Matrix, typename Vector, typename Blocks>
struct MtpOf {
  Matrix projection;  // of a token's embedding, followed by a stream of the state before it
  Vector embedding_norm, state_norm;
  Blocks layer;
  // Each is absent where the head shares the model's, as most do.
  Matrix embedding, output;
  ReaderOf<Matrix, Vector> exit;

  // These two leave out the layer's.
  template <typename Visit, typename... Heads>
  static void each_matrix(Visit visit, Heads&... heads) {
    visit(heads.projection...), visit(heads.embedding...), visit(heads.output...);
    ReaderOf<Matrix, Vector>::each_matrix(visit, heads.exit...);
  }

  template <typename Visit, typename... Heads>
  static void each_vector(Visit visit, Heads&... heads) {
    visit(heads.embedding_norm...), visit(heads.state_norm...);
    ReaderOf<Matrix, Vector>::each_vector(visit, heads.exit...);
  }
};

using MtpLayout = MtpOf<TensorSlice, TensorSlice, LayerLayout>;

struct ModelLayout {
  ModelConfig config;
  TensorSlice embedding;
  ReaderLayout entry;  // an encoder's norm of the embeddings
  EncoderEndsLayout ends;
  ReaderLayout exit;
  TensorSlice output;  // absent where the embedding is the output head too
  TensorSlice rope_divisors;
  std::vector<LayerLayout> layers;
  std::optional<MtpLayout> mtp;
  std::string mtp_fault;  // why there is none, if the file has one that cannot be used
  // Of another file, with the same tokens. Whoever has opened both sets it.
  std::shared_ptr<const ModelLayout> draft_model;

  // Throws an Error that says why there is none.
  const MtpLayout& require_mtp() const;
  bool is_tied() const { return config.generates() && !output; }
  // Absent if the model does not generate.
  const TensorSlice& head() const { return is_tied() ? embedding : output; }
};

// These throw an Error that names whatever is missing, misshapen or unsupported.
ModelLayout lay_out(ModelConfig config, TensorSource& tensors);
// `tensors` are those of the head's layer.
MtpLayout take_mtp(const ModelConfig& config, const ReaderLayout& model_exit,
                   const TensorsUnder& tensors);
ModelLayout read_layout(const gguf::Metadata& metadata, std::span<const gguf::TensorInfo> tensors,
                        const RopeOverrides& rope = {});

inline ModelLayout read_layout(const gguf::File& file, const RopeOverrides& rope = {}) {
  return read_layout(file.metadata(), file.tensors(), rope);
}

// Of all the model's matrices.
std::vector<WeightType> weight_types(const ModelLayout& layout);

}  // namespace shoal
