// Qwen3, dense or with experts.
#include <algorithm>

#include "engine/model/families/families.h"

namespace shoal::families {
namespace {

void describe_qwen3(const Keys& keys, const Body& network, ModelConfig& model) {
  const Attention attention = Attention::read(keys, QkNorm::kEachHead);
  model.rope = Rope::read(keys, attention.shape.head_size);
  std::ranges::fill(model.trunk, Layer{{"attn_norm", attention}, {"ffn_norm", network}});
}

}  // namespace

void qwen3(const Keys& keys, ModelConfig& model) { describe_qwen3(keys, Dense::read(keys), model); }

void qwen3moe(const Keys& keys, ModelConfig& model) {
  describe_qwen3(keys, Mixture::read(keys), model);
}

}  // namespace shoal::families
