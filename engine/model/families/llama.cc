// Llama 3, and the many models of its shape, such as SmolLM2.
#include <algorithm>

#include "engine/model/families/families.h"

namespace shoal::families {

void llama(const Keys& keys, ModelConfig& model) {
  const Attention attention = Attention::read(keys);
  model.rope = Rope::read(keys, attention.shape.head_size);
  model.rope.adjacent = true;
  std::ranges::fill(model.trunk, Layer{{"attn_norm", attention}, {"ffn_norm", Dense::read(keys)}});
}

}  // namespace shoal::families
