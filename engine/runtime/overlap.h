// Hides the exchanges of a tensor split behind its arithmetic. A step's two halves take turns at
// each half of a layer, so that one's terms cross the link while the other's are computed. The
// price is that the weights are read twice.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <span>

#include "engine/runtime/forward.h"

namespace shoal {

using Halves = std::array<Batch, 2>;

// Batches that leave the caches as `batch` does, run one after the other. They have neither outputs
// nor commands. Nothing if it cannot be cut.
std::optional<Halves> halve(const Batch& batch);

// Borrows everything, and keeps the residual on the host until `join`.
class Overlap {
 public:
  // `forward` has begun the whole batch, and has its residual.
  Overlap(Forward& forward, const Halves& halves);

  void layer(uint32_t index, const LayerWeights& weights, const ExpertBank* experts,
             const LayerState& state);
  // Gives `forward` the whole batch and its residual again.
  void join(const Batch& batch);

 private:
  void take_turns(const std::function<void()>& half_layer);
  // The half's rows of the residual, once its exchange has ended.
  std::span<float> await(size_t half);

  Forward& forward_;
  const Halves& halves_;
  std::span<float> residual_;
  bool sent_ = false;
};

}  // namespace shoal
