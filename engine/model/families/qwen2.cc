// Qwen2 and Qwen2.5. Their queries, keys and values have biases, which attention finds itself.
#include <algorithm>

#include "engine/model/families/families.h"

namespace shoal::families {

void qwen2(const Keys& keys, ModelConfig& model) {
  const Attention attention = Attention::read(keys);
  model.rope = Rope::read(keys, attention.shape.head_size);
  std::ranges::fill(model.trunk, Layer{{"attn_norm", attention}, {"ffn_norm", Dense::read(keys)}});
}

}  // namespace shoal::families
