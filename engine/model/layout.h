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
#include "engine/model/config.h"

namespace shoal {

// Some runs of a stored matrix's rows, and of its columns. Runs of columns are whole blocks.
struct Pick {
  uint32_t stored_columns = 0;
  std::vector<Range> rows, columns;
};

// A matrix in a file: a whole tensor, some rows of one, or what `pick` gathers from one.
struct TensorSlice {
  WeightType type = WeightType::kF32;
  uint32_t rows = 0;  // zero if the model has no such tensor
  uint32_t columns = 0;
  uint32_t part = 0;
  uint64_t offset = 0;
  std::shared_ptr<const Pick> pick;

  explicit operator bool() const { return rows != 0; }
  uint64_t values() const { return uint64_t{rows} * columns; }
  uint64_t bytes() const { return encoded_size(type, values()); }
  // Only without a pick.
  TensorSlice take_rows(uint32_t first, uint32_t count) const {
    return {type, count, columns, part, offset + first * encoded_size(type, columns)};
  }
  // The whole rows that it is made from, in order, as slices without a pick.
  std::vector<TensorSlice> stored_rows() const;
};

// The parts of a model are generic over how they are held: as slices of a file here, and as a
// back end's objects in a worker.
template <typename Matrix, typename Vector>
struct LayerOf {
  Vector mixer_norm, ffn_norm;
  Matrix mixer_output;
  // Attention.
  Matrix query, key, value;
  Vector query_bias, key_bias, value_bias, query_norm, key_norm;
  // Gated DeltaNet.
  Matrix qkv, output_gate, alpha, beta;
  Vector conv, decay_rate, alpha_bias, head_norm;
  // The dense FFN, or the shared expert.
  FeedForwardOf<Matrix> ffn;
  Matrix router, shared_gate;

  // Call `visit` with each matrix of one layer, or with the same matrix of several.
  template <typename Visit, typename... Layers>
  static void each_matrix(Visit visit, Layers&... layers) {
    visit(layers.query...), visit(layers.key...), visit(layers.value...);
    visit(layers.qkv...), visit(layers.output_gate...), visit(layers.alpha...);
    visit(layers.beta...), visit(layers.mixer_output...), visit(layers.router...);
    visit(layers.shared_gate...);
    visit(layers.ffn.gate...), visit(layers.ffn.up...), visit(layers.ffn.down...);
  }

  template <typename Visit, typename... Layers>
  static void each_vector(Visit visit, Layers&... layers) {
    visit(layers.mixer_norm...), visit(layers.ffn_norm...), visit(layers.query_bias...);
    visit(layers.key_bias...), visit(layers.value_bias...), visit(layers.query_norm...);
    visit(layers.key_norm...), visit(layers.conv...), visit(layers.decay_rate...);
    visit(layers.alpha_bias...), visit(layers.head_norm...);
  }
};

struct LayerLayout : LayerOf<TensorSlice, TensorSlice> {
  std::vector<FeedForwardOf<TensorSlice>> experts;
};

// The multi-token prediction head, which guesses the token after next.
template <typename Matrix, typename Vector, typename Layer>
struct MtpOf {
  Matrix projection;  // of a token's embedding, followed by the state before it
  Vector embedding_norm, state_norm;
  Layer layer;  // always attention
  // Each is absent where the head shares the model's, as most do.
  Matrix embedding, output;
  Vector output_norm;

  // These two leave out the layer's.
  template <typename Visit, typename... Heads>
  static void each_matrix(Visit visit, Heads&... heads) {
    visit(heads.projection...), visit(heads.embedding...), visit(heads.output...);
  }

  template <typename Visit, typename... Heads>
  static void each_norm(Visit visit, Heads&... heads) {
    visit(heads.embedding_norm...), visit(heads.state_norm...), visit(heads.output_norm...);
  }
};

using MtpLayout = MtpOf<TensorSlice, TensorSlice, LayerLayout>;

struct ModelLayout {
  ModelConfig config;
  TensorSlice embedding;
  TensorSlice output_norm;
  TensorSlice output;  // absent where the embedding is the output head too
  TensorSlice rope_divisors;
  std::vector<LayerLayout> layers;
  std::optional<MtpLayout> mtp;
  std::string mtp_fault;  // why there is none, if the file has one that cannot be used

  // Throws an Error that says why there is none.
  const MtpLayout& require_mtp() const;
  const TensorSlice& head() const { return output ? output : embedding; }
};

// Throws an Error that names whatever is missing, misshapen or unsupported.
ModelLayout read_layout(const gguf::Metadata& metadata,
                        std::span<const gguf::TensorInfo> tensor_infos);

inline ModelLayout read_layout(const gguf::File& file) {
  return read_layout(file.metadata(), file.tensors());
}

// Of all the model's matrices.
std::vector<WeightType> weight_types(const ModelLayout& layout);

}  // namespace shoal
