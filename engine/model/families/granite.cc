// Granite 3, dense or with experts: Llama with four factors in place of ones.
#include <algorithm>
#include <cstdint>

#include "engine/base/error.h"
#include "engine/model/families/families.h"

namespace shoal::families {
namespace {

Body granite_network(const Keys& keys) {
  if (keys.count("expert_count", kMaxCount, 0) == 0) return Dense::read(keys);
  Mixture mixture = Mixture::read(keys, "feed_forward_length");
  if (const uint32_t hidden = keys.count("expert_shared_feed_forward_length", kMaxWidth, 0)) {
    mixture.shared = Dense{hidden};
  }
  return mixture;
}

}  // namespace

void granite(const Keys& keys, ModelConfig& model) {
  if (!keys.get_or("rope.scaling.finetuned", true)) {
    fail(keys.name("rope.scaling.finetuned"), " turns RoPE off, which is not supported");
  }
  Attention attention = Attention::read(keys);
  if (keys.has("attention.scale")) {
    attention.shape.scale = static_cast<float>(keys.positive("attention.scale"));
  }
  model.scales = {.embedding = static_cast<float>(keys.positive("embedding_scale", 1)),
                  .update = static_cast<float>(keys.positive("residual_scale", 1)),
                  .logits = static_cast<float>(1 / keys.positive("logit_scale"))};
  model.rope = Rope::read(keys, attention.shape.head_size);
  model.rope.adjacent = true;
  std::ranges::fill(model.trunk,
                    Layer{{"attn_norm", attention}, {"ffn_norm", granite_network(keys)}});
}

}  // namespace shoal::families
