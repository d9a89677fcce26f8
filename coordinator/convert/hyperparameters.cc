#include "coordinator/convert/hyperparameters.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "engine/base/join.h"
#include "engine/model/config.h"

namespace shoal::hub {
namespace {

struct Family {
  std::string_view model_type;
  std::string_view architecture;
  uint32_t head_size = 0;  // where config.json has none; zero for the width over the heads
  bool hybrid = false;     // with delta nets
  bool routed = false;

  bool is_granite() const { return architecture.starts_with("granite"); }
};

constexpr Family kFamilies[] = {
    {.model_type = "qwen3_5", .architecture = "qwen35", .head_size = 256, .hybrid = true},
    {.model_type = "qwen3_5_moe",
     .architecture = "qwen35moe",
     .head_size = 256,
     .hybrid = true,
     .routed = true},
    {.model_type = "qwen3", .architecture = "qwen3", .head_size = 128},
    {.model_type = "qwen3_moe", .architecture = "qwen3moe", .routed = true},
    {.model_type = "qwen2", .architecture = "qwen2"},
    {.model_type = "llama", .architecture = "llama"},
    {.model_type = "granite", .architecture = "granite"},
    {.model_type = "granitemoe", .architecture = "granitemoe", .routed = true},
};

Family find_family(const JsonValue& model_type) {
  const std::string name = model_type.text();
  for (const Family& family : kFamilies) {
    if (name == family.model_type || name == concat(family.model_type, "_text")) return family;
  }
  model_type.reject("is \"", name, "\", which is not supported; Shoal converts ",
                    join(kFamilies, &Family::model_type), ", bert");
}

void refuse_variants(const JsonValue& config, const Family& family) {
  const JsonValue text = text_config(config);
  if (const JsonValue packing =
          config["quantization_config"].otherwise(text["quantization_config"])) {
    packing.reject("marks weights that are quantized already; convert the model's original");
  }
  const auto refuse = [&](const char* key, bool is_variant, const char* variant) {
    if (is_variant) text[key].reject("asks for ", variant, ", which is not supported");
  };
  refuse("hidden_act", text["hidden_act"].text_or("silu") != "silu",
         "an activation other than SiLU");
  refuse("is_causal", !text["is_causal"].flag_or(true), "attention to later tokens");
  refuse("use_sliding_window", text["use_sliding_window"].flag_or(false), "a sliding window");
  refuse("mlp_bias", text["mlp_bias"].flag_or(false), "a bias in the FFN");
  refuse("attention_bias", family.architecture != "qwen2" && text["attention_bias"].flag_or(false),
         "a bias on attention's output");
  if (family.architecture != "qwen3moe") return;
  const char* dense_layers = "a mix of dense and routed layers";
  refuse("mlp_only_layers", !text["mlp_only_layers"].items().empty(), dense_layers);
  refuse("decoder_sparse_step", text["decoder_sparse_step"].count_or(1) != 1, dense_layers);
  refuse("norm_topk_prob", !text["norm_topk_prob"].flag_or(false), "routing without renormalising");
}

// Newer configs keep all of RoPE's settings in one object, and older ones only its scaling.
JsonValue rope_setting(const JsonValue& text, std::string_view key) {
  return text["rope_scaling"].otherwise(text["rope_parameters"])[key].otherwise(text[key]);
}

JsonValue rope_type(const JsonValue& text) {
  return rope_setting(text, "rope_type").otherwise(rope_setting(text, "type"));
}

// Llama 3 slows the pairs that turn less than once in the original context, leaves the fast ones
// alone, and blends those between.
std::vector<float> rope_divisors(const JsonValue& text, const ModelConfig& model) {
  const JsonValue type = rope_type(text);
  if (type.text_or("default") != "llama3") return {};
  const double factor = rope_setting(text, "factor").number();
  const double slow = rope_setting(text, "low_freq_factor").number();
  const double fast = rope_setting(text, "high_freq_factor").number();
  const double context = rope_setting(text, "original_max_position_embeddings").number();
  if (factor < 1 || fast < slow) type.reject("comes with impossible factors");

  std::vector<float> divisors;
  for (uint32_t pair = 0; pair < model.rope.size / 2; ++pair) {
    const double angle = std::pow(model.rope.base, -2.0 * pair / model.rope.size);
    const double turns = context * angle / (2 * std::numbers::pi);
    const double kept = turns >= fast ? 1 : std::max(0.0, (turns - slow) / (fast - slow));
    divisors.push_back(static_cast<float>(1 / std::lerp(1 / factor, 1.0, kept)));
  }
  return divisors;
}

uint32_t attention_interval(const JsonValue& text) {
  const std::vector<JsonValue> layers = text["layer_types"].items();
  if (layers.empty()) return text["full_attention_interval"].count_or(4);
  const auto first = std::ranges::find(layers, "full_attention", &JsonValue::text);
  const auto interval = static_cast<uint32_t>(first - layers.begin()) + 1;
  for (size_t index = 0; index < layers.size(); ++index) {
    const char* expected = (index + 1) % interval == 0 ? "full_attention" : "linear_attention";
    if (layers[index].text() != expected) {
      layers[index].reject("breaks the regular pattern of layers, which is not supported");
    }
  }
  return interval;
}

// Writes the keys that begin with the architecture's name.
class KeyWriter {
 public:
  KeyWriter(const JsonValue& config, const Family& family, gguf::Writer& out)
      : text_(text_config(config)), family_(family), out_(out) {}

  void add_all(bool has_mtp_layer) {
    add("block_count", text_["num_hidden_layers"].count() + (has_mtp_layer ? 1 : 0));
    if (has_mtp_layer) add("nextn_predict_layers", 1U);
    copy("context_length", "max_position_embeddings");
    copy("embedding_length", "hidden_size");
    if (!(family_.hybrid && family_.routed)) copy("feed_forward_length", "intermediate_size");
    add("attention.layer_norm_rms_epsilon",
        static_cast<float>(text_["rms_norm_eps"].number_or(1e-6)));
    add_attention();
    add_rope_scaling();
    if (family_.is_granite()) add_granites_factors();
    if (family_.hybrid) add_delta_net();
    if (family_.routed) add_experts();
  }

 private:
  void add(std::string_view key, const gguf::Writer::Value& value) {
    out_.add_key(concat(family_.architecture, '.', key), value);
  }

  void copy(std::string_view key, std::string_view source) { add(key, text_[source].count()); }

  void add_attention() {
    const uint32_t heads = text_["num_attention_heads"].count();
    const uint32_t even_split = text_["hidden_size"].count() / std::max(heads, 1U);
    const uint32_t head_size =
        text_["head_dim"].count_or(family_.head_size != 0 ? family_.head_size : even_split);
    const double rotated =
        family_.hybrid ? rope_setting(text_, "partial_rotary_factor").number_or(0.25) : 1;
    add("attention.head_count", heads);
    add("attention.head_count_kv", text_["num_key_value_heads"].count_or(heads));
    add("attention.key_length", head_size);
    add("attention.value_length", head_size);
    add("rope.dimension_count", static_cast<uint32_t>(head_size * std::clamp(rotated, 0.0, 2.0)));
    add("rope.freq_base", static_cast<float>(rope_setting(text_, "rope_theta").number_or(10000)));
    if (!family_.hybrid) return;

    std::vector<int32_t> sections = {11, 11, 10};
    if (const JsonValue given = rope_setting(text_, "mrope_section")) {
      sections.clear();
      for (const JsonValue& item : given.items())
        sections.push_back(static_cast<int32_t>(item.count()));
    }
    sections.resize(4);
    add("rope.dimension_sections", sections);
  }

  void add_rope_scaling() {
    const JsonValue type = rope_type(text_);
    const std::string name = type.text_or("default");
    // Llama 3's scaling is stored as a tensor.
    if (name == "default" || (name == "llama3" && family_.architecture == "llama")) return;
    if (name != "linear" && name != "yarn") {
      type.reject("asks for ", name, " RoPE scaling, which is not supported");
    }
    add("rope.scaling.type", name);
    add("rope.scaling.factor", static_cast<float>(rope_setting(text_, "factor").number()));
    if (name == "yarn") add_yarn();
  }

  void add_yarn() {
    add("rope.scaling.original_context_length",
        rope_setting(text_, "original_max_position_embeddings")
            .otherwise(text_["max_position_embeddings"])
            .count());
    // The checkpoint's setting replaces the usual magnitude, and the file's key multiplies that.
    if (const JsonValue magnitude = rope_setting(text_, "attention_factor")) {
      const double usual = yarn_magnitude(rope_setting(text_, "factor").number());
      add("rope.scaling.attn_factor", static_cast<float>(magnitude.number() / usual));
    }
    for (const char* beta : {"beta_fast", "beta_slow"}) {
      if (const JsonValue turns = rope_setting(text_, beta)) {
        add(concat("rope.scaling.yarn_", beta), static_cast<float>(turns.number()));
      }
    }
    if (const JsonValue truncate = rope_setting(text_, "truncate")) {
      add("rope.scaling.yarn_truncate", truncate.flag_or(true));
    }
    if (const JsonValue mscale = rope_setting(text_, "mscale_all_dim"); mscale.number_or(0) != 0) {
      mscale.reject("asks for DeepSeek's variant of YaRN, which is not supported");
    }
  }

  // transformers takes an absent one for 1, even attention's.
  void add_granites_factors() {
    for (const auto& [key, source] : {std::pair{"attention.scale", "attention_multiplier"},
                                      {"embedding_scale", "embedding_multiplier"},
                                      {"residual_scale", "residual_multiplier"},
                                      {"logit_scale", "logits_scaling"}}) {
      add(key, static_cast<float>(text_[source].number_or(1)));
    }
  }

  void add_delta_net() {
    const uint32_t head_size = text_["linear_key_head_dim"].count();
    if (text_["linear_value_head_dim"].count() != head_size) {
      text_["linear_value_head_dim"].reject("differs from the keys', which is not supported");
    }
    add("full_attention_interval", attention_interval(text_));
    copy("ssm.conv_kernel", "linear_conv_kernel_dim");
    copy("ssm.group_count", "linear_num_key_heads");
    copy("ssm.time_step_rank", "linear_num_value_heads");
    add("ssm.state_size", head_size);
    add("ssm.inner_size", head_size * text_["linear_num_value_heads"].count());
  }

  void add_experts() {
    add("expert_count", text_["num_experts"].otherwise(text_["num_local_experts"]).count());
    copy("expert_used_count", "num_experts_per_tok");
    if (!family_.is_granite()) copy("expert_feed_forward_length", "moe_intermediate_size");
    if (family_.hybrid)
      copy("expert_shared_feed_forward_length", "shared_expert_intermediate_size");
  }

  JsonValue text_;
  const Family& family_;
  gguf::Writer& out_;
};

}  // namespace

Hyperparameters add_hyperparameters(const JsonValue& config, bool has_mtp_layer, Summary summary,
                                    gguf::Writer& out) {
  const JsonValue text = text_config(config);
  const Family family = find_family(config["model_type"]);
  refuse_variants(config, family);
  out.add_key("general.architecture", std::string(family.architecture));
  KeyWriter(config, family, out).add_all(has_mtp_layer && family.hybrid);
  if (summary != Summary::kNone) {
    out.add_key(concat(family.architecture, ".pooling_type"), static_cast<uint32_t>(summary));
  }

  Hyperparameters result;
  const uint32_t vocabulary = text["vocab_size"].count();
  const std::string header = out.header();
  try {
    result.model =
        read_config(gguf::parse_header(std::as_bytes(std::span(header))).metadata, vocabulary);
  } catch (const Error& error) {
    config.reject("describes a model that cannot run: ", error.what());
  }
  result.is_qwen35 = family.hybrid;
  result.tied_head =
      config["tie_word_embeddings"].flag_or(false) || text["tie_word_embeddings"].flag_or(false);
  result.rope_divisors = rope_divisors(text, result.model);
  return result;
}

void add_sampling_defaults(const JsonValue& generation, gguf::Writer& out) {
  const std::string prefix = "general.sampling.";
  for (const auto& [key, source] : {std::pair{"temp", "temperature"},
                                    {"top_p", "top_p"},
                                    {"min_p", "min_p"},
                                    {"penalty_repeat", "repetition_penalty"}}) {
    if (const JsonValue value = generation[source]) {
      out.add_key(prefix + key, static_cast<float>(value.number()));
    }
  }
  if (const JsonValue top_k = generation["top_k"]) {
    // Some publishers write -1 for no limit.
    out.add_key(prefix + "top_k", top_k.number() < 0 ? 0 : static_cast<int32_t>(top_k.count()));
  }
}

}  // namespace shoal::hub
