// Qwen3-Next, and Qwen3.5 which grew from it: delta nets between layers of gated attention.
#include <cstdint>
#include <vector>

#include "engine/base/error.h"
#include "engine/model/families/families.h"

namespace shoal::families {
namespace {

void describe_hybrid(const Keys& keys, const DeltaNet& delta_net, const Body& network,
                     ModelConfig& model) {
  Attention attention = Attention::read(keys, QkNorm::kEachHead);
  attention.shape.gated = true;
  // Qwen3.5 turns its pairs by three positions, which are all the same for text.
  model.rope = Rope::read(keys, attention.shape.head_size);
  const auto layer_with = [&](const Body& mixer) {
    return Layer{{"attn_norm", mixer}, {"post_attention_norm", network}};
  };
  for (uint32_t index = 0; Layer & layer : model.trunk) {
    layer = DeltaNet::is_in_layer(keys, index++) ? layer_with(delta_net) : layer_with(attention);
  }
  model.mtp_layer = layer_with(attention);
}

Mixture mixture_with_gated_shared_expert(const Keys& keys) {
  Mixture mixture = Mixture::read(keys);
  mixture.shared = Dense{keys.count("expert_shared_feed_forward_length", kMaxWidth)};
  mixture.shared_is_gated = true;
  return mixture;
}

void refuse_ollamas_files(const Keys& keys) {
  const auto* sections = keys.find<std::vector<int64_t>>("rope.dimension_sections");
  if ((sections != nullptr && sections->size() == 3) ||
      keys.holds<std::vector<int64_t>>("attention.head_count_kv")) {
    fail("this file is in Ollama's own dialect of ", keys.architecture(),
         ", which orders weights differently; use a GGUF made for llama.cpp, such as one from "
         "huggingface.co");
  }
}

}  // namespace

void qwen35(const Keys& keys, ModelConfig& model) {
  refuse_ollamas_files(keys);
  describe_hybrid(keys, DeltaNet::read(keys), Dense::read(keys), model);
}

void qwen35moe(const Keys& keys, ModelConfig& model) {
  refuse_ollamas_files(keys);
  describe_hybrid(keys, DeltaNet::read(keys), mixture_with_gated_shared_expert(keys), model);
}

void qwen3next(const Keys& keys, ModelConfig& model) {
  refuse_ollamas_files(keys);
  DeltaNet delta_net = DeltaNet::read(keys);
  // Its files keep a key head's value heads together, as its checkpoints do. Putting them in
  // Qwen3.5's order would cut through the quantized blocks of the output matrix.
  delta_net.shape.grouped = true;
  describe_hybrid(keys, delta_net, mixture_with_gated_shared_expert(keys), model);
}

}  // namespace shoal::families
