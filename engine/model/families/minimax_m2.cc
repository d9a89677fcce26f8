// MiniMax-M2: experts behind a biased router, and queries and keys normalised across all heads.
#include <algorithm>

#include "engine/model/families/families.h"

namespace shoal::families {

void minimax_m2(const Keys& keys, ModelConfig& model) {
  const Attention attention = Attention::read(keys, QkNorm::kAllHeads);
  model.rope = Rope::read(keys, attention.shape.head_size);
  Mixture mixture = Mixture::read(keys);
  mixture.read_biased_router(keys);
  std::ranges::fill(model.trunk, Layer{{"attn_norm", attention}, {"ffn_norm", mixture}});
}

}  // namespace shoal::families
