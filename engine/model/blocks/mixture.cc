#include "engine/model/blocks/mixture.h"

#include <algorithm>

#include "engine/base/error.h"

namespace shoal {
namespace {

std::vector<NetworkLayout> take_experts(const TensorsUnder& layer, uint32_t count, uint32_t hidden,
                                        uint32_t width) {
  const bool fused = layer.has("ffn_gate_up_exps.weight");
  const uint32_t stride = fused ? 2 * hidden : hidden;
  const TensorSlice gates =
      layer.take(fused ? "ffn_gate_up_exps.weight" : "ffn_gate_exps.weight", width, stride, count);
  const TensorSlice ups = fused ? gates.take_rows(hidden, hidden)
                                : layer.take("ffn_up_exps.weight", width, hidden, count);
  const TensorSlice downs = layer.take("ffn_down_exps.weight", hidden, width, count);
  std::vector<NetworkLayout> experts;
  for (uint32_t expert = 0; expert < count; ++expert) {
    experts.push_back({.gate = gates.take_rows(expert * stride, hidden),
                       .up = ups.take_rows(expert * stride, hidden),
                       .down = downs.take_rows(expert * width, width)});
  }
  return experts;
}

}  // namespace

Mixture Mixture::read(const Keys& keys, std::string_view width_key) {
  Mixture mixture{.experts = keys.count("expert_count", kMaxCount)};
  mixture.routing.used = keys.count("expert_used_count", mixture.experts);
  mixture.expert.hidden = keys.count(width_key, kMaxWidth);
  return mixture;
}

void Mixture::read_biased_router(const Keys& keys) {
  // GGUF's numbers for the scores are 1 for softmax and 2 for sigmoid; 0 is the family's own.
  const bool softmax = keys.count("expert_gating_func", 2, 0) == 1;
  routing.score = softmax ? RouterScore::kSoftmax : RouterScore::kSigmoid;
  routing.scale = static_cast<float>(keys.positive("expert_weights_scale", 1));
  biased = true;
  if (keys.count("expert_group_count", kMaxCount, 0) > 1) {
    fail(keys.name("expert_group_count"), " asks for groups of experts, which are not supported");
  }
  if (!keys.get_or("expert_weights_norm", true)) {
    fail(keys.name("expert_weights_norm"),
         " asks for routing without renormalising, which is not supported");
  }
}

BlockLayout Mixture::take_tensors(const TensorsUnder& layer, uint32_t width) const {
  BlockLayout layout;
  layout.matrices[kRouter] = layer.take("ffn_gate_inp.weight", width, experts);
  if (biased) layout.vectors[kRouterBias] = layer.take("exp_probs_b.bias", experts);
  layout.experts = take_experts(layer, experts, expert.hidden, width);
  if (shared) layout.network = shared->take_network(layer, "_shexp", width);
  if (shared_is_gated)
    layout.matrices[kSharedGate] = layer.take("ffn_gate_inp_shexp.weight", width);
  return layout;
}

std::vector<Axis> Mixture::axes(const BlockLayout& layout) const {
  std::vector<Axis> all = {expert.axis_of(layout.experts.front())};
  if (shared) {
    Axis& axis = all.emplace_back(shared->axis_of(layout.network));
    axis.beside = expert.axis;
    axis.cost_beside = routing.used;
  }
  return all;
}

// Every partner keeps the whole router, and so picks what the others do.
void Mixture::narrow(const Cuts& cuts, BlockLayout& layout) {
  expert.narrow_networks(cuts, layout.experts);
  if (expert.hidden == 0) layout.experts.clear();
  if (shared) shared->narrow(cuts, layout);
}

Needs Mixture::needs() const {
  const uint64_t routed = uint64_t{routing.used} * expert.hidden;
  return {.room = {.temporaries = padded(temporaries()),
                   .hidden_values = std::max<uint64_t>(routed, shared ? shared->hidden : 0),
                   .listings = routing.used},
          .experts = experts,
          .experts_used = routing.used};
}

}  // namespace shoal
