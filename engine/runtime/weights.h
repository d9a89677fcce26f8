// Loading a share's weights onto a device.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "engine/backend/backend.h"
#include "engine/runtime/shard.h"

namespace shoal {

using ReaderWeights = ReaderOf<Matrix, std::unique_ptr<Buffer>>;
using PoolerWeights = PoolerOf<Matrix, std::unique_ptr<Buffer>>;
using BlockWeights = BlockTensors<Matrix, std::unique_ptr<Buffer>>;
// One for each block of a Layer. A block that is not held has no reader's norm.
using LayerWeights = std::vector<BlockWeights>;

struct MtpWeights : MtpOf<Matrix, std::unique_ptr<Buffer>, LayerWeights> {
  std::optional<ExpertBank> experts;  // all of its layer's
};

using EncoderEnds = EncoderEndsOf<std::vector<float>>;

// Whatever the share does not hold is left empty.
struct Weights {
  Matrix embedding;  // held by the last stage too, if its output matrix or MTP head needs it
  Matrix output;
  ReaderWeights entry;
  EncoderEnds ends;
  ReaderWeights exit;
  std::vector<float> rope_divisors;
  std::map<uint32_t, LayerWeights> layers;
  std::map<uint32_t, ExpertBank> experts;                  // by layer
  std::map<uint32_t, std::vector<uint32_t>> experts_held;  // in each of those banks
  std::optional<MtpWeights> mtp;
  std::optional<Portion> portion;  // that all of those are of
  // Of the whole model.
  uint32_t model_layers = 0;
  bool tied = false;
  bool mtp_has_embedding = false;

  // Frees whatever is not part of `share`. A bank is kept only if it has just the right experts,
  // and nothing of another portion is.
  void keep_only(const Share& share, bool with_mtp);

  bool last_stage_needs_embedding(bool with_mtp) const {
    return tied || (with_mtp && !mtp_has_embedding);
  }

  const Matrix& head() const { return output ? output : embedding; }

  // Null if it holds no experts of that layer.
  const ExpertBank* bank(uint32_t layer) const {
    const auto found = experts.find(layer);
    return found == experts.end() ? nullptr : &found->second;
  }
};

// Adds what `weights` lack of the share, whose `layout_for` this is; they must hold nothing else.
void load_weights(Backend& backend, const Shard::Read& read, const ModelLayout& layout,
                  const Share& share, bool mtp, const Shard::Progress& progress, Weights& weights);

// One layer with all its experts. After the last come the exit and any MTP head. It has no matrix
// with a row for each token.
Weights load_alone(Backend& backend, const Shard::Read& read, const ModelLayout& layout,
                   uint32_t layer);

}  // namespace shoal
