// The forward pass of every architecture, written once over the back end's operations.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <vector>

#include "engine/backend/backend.h"
#include "engine/model/scratch.h"
#include "engine/runtime/layer_state.h"
#include "engine/runtime/shard.h"
#include "engine/runtime/weights.h"

namespace shoal {

using Scratch = ScratchOf<std::unique_ptr<Buffer>>;

// The host's side of what a step sends to the device and to other workers.
struct HostBuffers {
  std::vector<float> angles;
  std::vector<float> rows;
  std::vector<ExpertChoice> choices;

  std::span<float> room(size_t values) {
    rows.resize(std::max(rows.size(), values));
    return {rows.data(), values};
  }
};

// One step's way through a shard's layers. Borrows everything.
struct Forward {
  Backend& backend;
  const ModelConfig& config;
  const Scratch& scratch;
  Peers peers;
  HostBuffers& host;
  uint32_t rows = 0;

  Rows residual() const { return view(scratch.residual, config.width); }
  Rows normed() const { return view(scratch.normed, config.width); }

  // Names the batch that the calls below mean. It must stay alive while they are made.
  void begin(const Batch& batch, const Weights& weights);
  // The same for `outputs_of` the batch so far, whose other rows it drops from the residual.
  void narrow(const Batch& outputs, const Weights& weights);
  // The same for some rows of the batch that was last begun, from `first_row` on.
  void turn_to(const Batch& part, uint32_t first_row);

  void embed(const Matrix& table, Rows output) const;
  // `experts` is null if this shard holds none of the layer's.
  void layer(uint32_t index, const LayerWeights& weights, const ExpertBank* experts,
             const LayerState& state) const;
  // A layer's two halves. They leave a partner's residual as its term of the true one.
  void mix(const LayerWeights& weights, const LayerState& state) const;
  void feed(uint32_t index, const LayerWeights& weights, const ExpertBank* experts,
            const LayerState& state) const;
  // All that later tokens need of an attention layer. The residual stays as it is.
  void only_cache(const LayerWeights& weights, const LayerState& state) const;
  // Makes the outputs' logits, and leaves what they were made from in `normed()`.
  void head(const Buffer& norm, const Matrix& output, uint32_t outputs) const;

  // An exchange among partners. Each adds the terms in the order of ranks, so all get the same
  // bits.
  void send_terms(Rows terms) const;
  void receive_sums(std::span<float> sums) const;

 private:
  Rows view(const std::unique_ptr<Buffer>& buffer, uint32_t width) const {
    return {buffer.get(), rows, width};
  }

  // Makes the input of half a layer.
  void normalise(const Buffer& weights) const;
  void sum_with_partners(Rows terms) const;
  Rows attention(const LayerWeights& weights, const LayerState& state, bool attends) const;
  Rows delta_net(const LayerWeights& weights, const LayerState& state) const;
  void mixture(uint32_t index, const LayerWeights& weights, const ExpertBank* experts,
               const LayerState& state) const;
  // Other hosts work on their experts while `meanwhile` does ours and the shared one.
  void dispatch(uint32_t index, const std::function<void()>& meanwhile) const;
  void collect() const;
};

// The rows of a batch that yield logits, as a batch for attention.
Batch outputs_of(const Batch& batch);

}  // namespace shoal
