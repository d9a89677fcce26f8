#include "coordinator/convert/bert.h"

#include <algorithm>
#include <string>
#include <utility>

#include "coordinator/convert/tensors.h"

namespace shoal::hub {
namespace {

using Rename = std::pair<std::string_view, std::string_view>;

constexpr Rename kTopModules[] = {{"embeddings.word_embeddings", "token_embd"},
                                  {"embeddings.position_embeddings", "position_embd"},
                                  {"embeddings.token_type_embeddings", "token_types"},
                                  {"embeddings.LayerNorm", "token_embd_norm"},
                                  {"pooler.dense", "cls"},
                                  {"classifier", "cls.output"}};
constexpr Rename kLayerModules[] = {{"attention.self.query", "attn_q"},
                                    {"attention.self.key", "attn_k"},
                                    {"attention.self.value", "attn_v"},
                                    {"attention.output.dense", "attn_output"},
                                    {"attention.output.LayerNorm", "attn_output_norm"},
                                    {"intermediate.dense", "ffn_up"},
                                    {"output.dense", "ffn_down"},
                                    {"output.LayerNorm", "layer_output_norm"}};
// The first checkpoints have TensorFlow's names for a norm's.
constexpr Rename kParameters[] = {
    {"weight", "weight"}, {"bias", "bias"}, {"gamma", "weight"}, {"beta", "bias"}};

bool remove_prefix(std::string_view& text, std::string_view prefix) {
  const bool has_it = text.starts_with(prefix);
  if (has_it) text.remove_prefix(prefix.size());
  return has_it;
}

bool scores_pairs(const JsonValue& config) {
  return std::ranges::any_of(config["architectures"].items(), [](const JsonValue& name) {
    return name.text() == "BertForSequenceClassification";
  });
}

// Empty if it has none.
std::string gguf_name(std::string_view name) {
  std::string layer;
  std::span<const Rename> modules = kTopModules;
  if (remove_prefix(name, "encoder.layer.")) {
    layer = concat("blk.", name.substr(0, name.find('.')), '.');
    name.remove_prefix(name.find('.') + 1);
    modules = kLayerModules;
  }
  for (const auto& [module, new_module] : modules) {
    for (const auto& [parameter, new_parameter] : kParameters) {
      if (name == concat(module, '.', parameter))
        return concat(layer, new_module, '.', new_parameter);
    }
  }
  return "";
}

}  // namespace

bool is_bert(const JsonValue& config) { return config["model_type"].text() == "bert"; }

void add_bert_keys(const JsonValue& config, Summary summary, gguf::Writer& out) {
  for (const auto& [key, usual] :
       {std::pair{"hidden_act", "gelu"}, {"position_embedding_type", "absolute"}}) {
    if (config[key].text_or(usual) != usual)
      config[key].reject("is not ", usual, ", which is not supported");
  }
  if (config["is_decoder"].flag_or(false)) config["is_decoder"].reject("is not supported");
  if (scores_pairs(config)) {
    if (config["id2label"].members().size() != 1) {
      config["id2label"].reject("does not name one label; a reranker gives a single score");
    }
    summary = Summary::kScore;
  }
  out.add_key("general.architecture", std::string("bert"));
  for (const auto& [key, source] : {std::pair{"block_count", "num_hidden_layers"},
                                    {"context_length", "max_position_embeddings"},
                                    {"embedding_length", "hidden_size"},
                                    {"feed_forward_length", "intermediate_size"},
                                    {"attention.head_count", "num_attention_heads"}}) {
    out.add_key(concat("bert.", key), config[source].count());
  }
  out.add_key("bert.attention.layer_norm_epsilon",
              static_cast<float>(config["layer_norm_eps"].number_or(1e-12)));
  out.add_key("bert.attention.causal", false);
  out.add_key("bert.pooling_type",
              static_cast<uint32_t>(summary != Summary::kNone ? summary : Summary::kMean));
  out.add_key("tokenizer.ggml.token_type_count", config["type_vocab_size"].count_or(2));
}

std::vector<SourceTensor> bert_tensors(const StoredTensors& tensors, const JsonValue& config) {
  const bool needs_pooler = scores_pairs(config);
  std::vector<SourceTensor> converted;
  for (const auto& [plain_name, stored] : tensors) {
    std::string_view name = plain_name;
    remove_prefix(name, "model.");
    remove_prefix(name, "bert.");
    // These are the heads that it was pretrained with.
    if (name.starts_with("cls.") || (name.starts_with("pooler.") && !needs_pooler)) continue;
    SourceTensor& tensor = converted.emplace_back(read_on_demand(stored));
    tensor.name = gguf_name(name);
    if (tensor.name.empty() || (tensor.name.starts_with("cls.") && !needs_pooler)) {
      fail(stored.label, " has no place in a BERT that embeds or reranks");
    }
  }
  return converted;
}

}  // namespace shoal::hub
