#include "engine/model/config.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "engine/base/error.h"
#include "engine/base/join.h"

namespace shoal {
namespace {

constexpr Architecture kArchitectures[] = {
    {.name = "qwen35", .hybrid = true},
    {.name = "qwen35moe", .hybrid = true, .routed = true},
    {.name = "qwen3"},
    {.name = "qwen3moe", .routed = true},
    {.name = "qwen2"},
    {.name = "llama", .rope_adjacent = true},
};

// Far above any real model, and low enough that no product of sizes overflows.
constexpr uint32_t kMaxWidth = 1 << 18;
constexpr uint32_t kMaxCount = 1 << 12;

// The keys that begin with the architecture's name.
class Keys {
 public:
  Keys(const gguf::Metadata& metadata, std::string_view architecture)
      : metadata_(metadata), prefix_(concat(architecture, '.')) {}

  template <typename T>
  const T* find(std::string_view key) const {
    return metadata_.find<T>(name(key));
  }

  template <typename T>
  bool holds(std::string_view key) const {
    const gguf::Metadata::Value* value = metadata_.lookup(name(key));
    return value != nullptr && std::holds_alternative<T>(*value);
  }

  // From 1 to `most`, or from 0 if that is the fallback.
  uint32_t count(std::string_view key, uint32_t most,
                 std::optional<uint32_t> fallback = std::nullopt) const {
    const int64_t value = fallback ? metadata_.get_or<int64_t>(name(key), *fallback)
                                   : metadata_.get<int64_t>(name(key));
    const int64_t least = fallback == 0U ? 0 : 1;
    if (value < least || value > most) {
      fail(name(key), " is ", value, ", outside ", least, " to ", most);
    }
    return static_cast<uint32_t>(value);
  }

  double positive(std::string_view key, double fallback) const {
    const auto value = metadata_.get_or<double>(name(key), fallback);
    if (!std::isfinite(value) || value <= 0) fail(name(key), " is ", value, ", not above zero");
    return value;
  }

  uint32_t head_size(std::string_view key, std::optional<uint32_t> fallback = std::nullopt) const {
    const uint32_t size = count(key, kMaxHeadSize, fallback);
    if (size == 0 || size % kHeadSizeMultiple != 0) {
      fail(name(key), " is ", size, ", and must be a multiple of ", kHeadSizeMultiple);
    }
    return size;
  }

  std::string name(std::string_view key) const { return prefix_ + std::string(key); }

 private:
  const gguf::Metadata& metadata_;
  std::string prefix_;
};

void refuse_ollama_dialect(const Keys& keys) {
  const auto* sections = keys.find<std::vector<int64_t>>("rope.dimension_sections");
  if ((sections != nullptr && sections->size() == 3) ||
      keys.holds<std::vector<int64_t>>("attention.head_count_kv")) {
    fail("this file is in Ollama's own dialect of Qwen3.5, which orders weights differently; ",
         "use a GGUF made for llama.cpp, such as one from huggingface.co");
  }
}

void refuse_rope_scaling(const Keys& keys) {
  const auto* type = keys.find<std::string_view>("rope.scaling.type");
  if (type != nullptr && *type == "none") return;
  for (const char* key : {"rope.scaling.factor", "rope.scale_linear"}) {
    const auto* factor = keys.find<double>(key);
    if (factor != nullptr && *factor != 0 && *factor != 1) {
      fail(keys.name(key), " asks for ", type != nullptr ? *type : "linear",
           " RoPE scaling, which is not supported; use the model's unscaled file");
    }
  }
}

AttentionConfig read_attention(const Keys& keys, const Architecture& architecture, uint32_t width) {
  AttentionConfig attention{.heads = keys.count("attention.head_count", kMaxCount),
                            .gated = architecture.hybrid,
                            .rope_base = keys.positive("rope.freq_base", 10000),
                            .rope_adjacent = architecture.rope_adjacent};
  attention.kv_heads = keys.count("attention.head_count_kv", attention.heads, attention.heads);
  attention.head_size = keys.head_size("attention.key_length", width / attention.heads);
  attention.rotary_size =
      keys.count("rope.dimension_count", attention.head_size, attention.head_size);
  if (attention.heads % attention.kv_heads != 0) {
    fail(attention.kv_heads, " KV heads do not divide ", attention.heads, " query heads");
  }
  if (keys.head_size("attention.value_length", attention.head_size) != attention.head_size) {
    fail("keys and values of different lengths are not supported");
  }
  if (attention.rotary_size % 2 != 0) fail(keys.name("rope.dimension_count"), " is odd");
  refuse_rope_scaling(keys);
  return attention;
}

DeltaNetConfig read_delta_net(const Keys& keys) {
  const DeltaNetConfig net{.key_heads = keys.count("ssm.group_count", kMaxCount),
                           .value_heads = keys.count("ssm.time_step_rank", kMaxCount),
                           .head_size = keys.head_size("ssm.state_size"),
                           .conv_taps = keys.count("ssm.conv_kernel", kMaxConvTaps)};
  if (net.value_heads % net.key_heads != 0) {
    fail(net.key_heads, " key heads do not divide ", net.value_heads, " value heads");
  }
  if (keys.count("ssm.inner_size", kMaxWidth) != net.value_width()) {
    fail(keys.name("ssm.inner_size"), " is not the value heads times the state size");
  }
  return net;
}

std::vector<Mixer> read_mixers(const Keys& keys, const Architecture& architecture) {
  const uint32_t blocks = keys.count("block_count", kMaxCount);
  const uint32_t layers = blocks - keys.count("nextn_predict_layers", blocks - 1, 0);
  std::vector<Mixer> mixers(layers, Mixer::kAttention);
  if (!architecture.hybrid) return mixers;

  const uint32_t interval = keys.count("full_attention_interval", kMaxCount, 4);
  const auto* recurrent = keys.find<std::vector<int64_t>>("attention.recurrent_layers");
  if (recurrent != nullptr && recurrent->size() < layers) {
    fail(keys.name("attention.recurrent_layers"), " lists fewer than the ", layers, " layers");
  }
  for (uint32_t layer = 0; layer < layers; ++layer) {
    if (recurrent != nullptr ? (*recurrent)[layer] != 0 : (layer + 1) % interval != 0) {
      mixers[layer] = Mixer::kDeltaNet;
    }
  }
  return mixers;
}

}  // namespace

const Architecture& find_architecture(std::string_view name) {
  if (name == "clip") {
    fail("this is an mmproj file, a model's vision part; pass the model's own GGUF instead");
  }
  const auto* found = std::ranges::find(kArchitectures, name, &Architecture::name);
  if (found != std::end(kArchitectures)) return *found;
  fail("the architecture \"", name, "\" is not supported; Shoal runs ",
       join(kArchitectures, &Architecture::name));
}

ModelConfig read_config(const gguf::Metadata& metadata, uint32_t vocabulary) {
  const Architecture& architecture =
      find_architecture(metadata.get<std::string_view>("general.architecture"));
  const Keys keys(metadata, architecture.name);
  if (architecture.hybrid) refuse_ollama_dialect(keys);

  ModelConfig config{
      .architecture = std::string(architecture.name),
      .width = keys.count("embedding_length", kMaxWidth),
      .vocabulary = vocabulary,
      .context = keys.count("context_length", 1U << 30),
      .epsilon = static_cast<float>(keys.positive("attention.layer_norm_rms_epsilon", 1e-6)),
      .mixers = read_mixers(keys, architecture)};
  config.attention = read_attention(keys, architecture, config.width);
  if (architecture.hybrid) config.delta_net = read_delta_net(keys);
  if (architecture.routed) {
    config.moe.experts = keys.count("expert_count", kMaxCount);
    config.moe.experts_used = keys.count("expert_used_count", config.moe.experts);
    config.moe.expert_width = keys.count("expert_feed_forward_length", kMaxWidth);
    if (architecture.hybrid) {
      config.ffn_width = keys.count("expert_shared_feed_forward_length", kMaxWidth);
    }
  } else {
    if (keys.count("expert_count", kMaxCount, 0) != 0) {
      fail(architecture.name, " models with experts, such as Mixtral, are not supported");
    }
    config.ffn_width = keys.count("feed_forward_length", kMaxWidth);
  }
  return config;
}

}  // namespace shoal
