// BERT, as embedding models and cross-encoders use it.

#include <algorithm>

#include "engine/model/families/families.h"

namespace shoal::families {

void bert(const Keys& keys, ModelConfig& model) {
  // A step must hold a whole text.
  constexpr uint32_t kMostPositions = 1 << 14;
  if (keys.get_or<std::string_view>("classifier.activation", "tanh") != "tanh") {
    fail(keys.name("classifier.activation"), " is not tanh, which is not supported");
  }
  model.is_encoder = true;
  model.context = keys.count("context_length", kMostPositions);
  // It is what sentence-transformers does with a plain BERT.
  if (model.generates()) model.summary = Summary::kMean;
  model.epsilon = static_cast<float>(keys.positive("attention.layer_norm_epsilon"));
  model.streams.norms_after = true;
  model.angles.clear();
  const EncoderAttention attention{Attention::read(keys).shape};
  const Perceptron network{keys.count("feed_forward_length", kMaxWidth)};
  std::ranges::fill(model.trunk,
                    Layer{{"attn_output_norm", attention}, {"layer_output_norm", network}});
}

}  // namespace shoal::families
