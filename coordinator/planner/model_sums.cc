#include "coordinator/planner/model_sums.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/model/share.h"

namespace shoal::planning {
namespace {

void add(Matrices& sum, const TensorSlice& matrix) {
  const bool quantized = type_info(matrix.type).block_values > 1;
  sum.bytes += static_cast<double>(matrix.bytes());
  (quantized ? sum.int_multiply_adds : sum.float_multiply_adds) +=
      static_cast<double>(matrix.values());
}

void add(Matrices& sum, const FeedForwardOf<TensorSlice>& ffn) {
  for (const TensorSlice* matrix : {&ffn.gate, &ffn.up, &ffn.down}) add(sum, *matrix);
}

uint64_t stored_bytes(const TensorSlice& slice) {
  uint64_t bytes = 0;
  for (const TensorSlice& rows : slice.stored_rows()) bytes += rows.bytes();
  return bytes;
}

Matrices operator-(const Matrices& a, const Matrices& b) {
  return {a.bytes - b.bytes, a.int_multiply_adds - b.int_multiply_adds,
          a.float_multiply_adds - b.float_multiply_adds};
}

}  // namespace

double experts_read(uint32_t experts, double picks, double tokens) {
  if (experts == 0) return 0;
  return experts * (1 - std::pow(1 - std::min(1.0, picks / experts), tokens));
}

ModelSums::ModelSums(const ModelLayout& layout) : layout_(layout), before_(1) {
  add(head_, layout.head());
  LayerSums sums;
  Matrices unrouted;
  for (uint32_t index = 0; index < config().layers(); ++index) {
    const LayerLayout& layer = layout.layers[index];
    LayerLayout::each_matrix([&](const TensorSlice& matrix) { add(unrouted, matrix); }, layer);
    add(sums.ffn, layer.ffn);
    sums.mixer = unrouted - sums.ffn;
    sums.held_without_experts += held_bytes_without_experts(layer);
    const auto store = [&](const TensorSlice& slice) {
      sums.stored_without_experts += stored_bytes(slice);
    };
    LayerLayout::each_matrix(store, layer);
    LayerLayout::each_vector(store, layer);
    // A layer's experts are slices of the same tensors, so all are alike.
    if (!layer.experts.empty()) {
      const FeedForwardOf<TensorSlice>& expert = layer.experts.front();
      add(sums.expert, expert);
      sums.held_by_expert += held_bytes(expert);
      sums.stored_by_expert +=
          stored_bytes(expert.gate) + stored_bytes(expert.up) + stored_bytes(expert.down);
    }
    ++(config().mixers[index] == Mixer::kAttention ? sums.attention_layers : sums.delta_net_layers);
    before_.push_back(sums);
  }
}

struct ModelSums::Narrowed {
  explicit Narrowed(ModelLayout narrowed) : layout(std::move(narrowed)), sums(layout) {}

  ModelLayout layout;
  ModelSums sums;
};

ModelSums::~ModelSums() = default;

const ModelSums& ModelSums::narrowed(const Portion& portion) const {
  if (!outline_) {
    outline_ = std::make_unique<ModelLayout>(layout_);
    for (LayerLayout& layer : outline_->layers) layer.experts.resize(layer.experts.empty() ? 0 : 1);
  }
  // Only the sizes matter.
  Portion key = portion;
  Portion::each_range([](Range& range) { range = {0, range.size()}; }, key);
  std::unique_ptr<Narrowed>& entry = narrowed_[key];
  if (!entry) entry = std::make_unique<Narrowed>(narrow(*outline_, key));
  return entry->sums;
}

LayerSums ModelSums::of(uint32_t first_layer, uint32_t end_layer) const {
  const LayerSums& first = before_[first_layer];
  const LayerSums& end = before_[end_layer];
  return {.mixer = end.mixer - first.mixer,
          .ffn = end.ffn - first.ffn,
          .expert = end.expert - first.expert,
          .attention_layers = end.attention_layers - first.attention_layers,
          .delta_net_layers = end.delta_net_layers - first.delta_net_layers,
          .held_without_experts = end.held_without_experts - first.held_without_experts,
          .held_by_expert = end.held_by_expert - first.held_by_expert,
          .stored_without_experts = end.stored_without_experts - first.stored_without_experts,
          .stored_by_expert = end.stored_by_expert - first.stored_by_expert};
}

}  // namespace shoal::planning
