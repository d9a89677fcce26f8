#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/numbers.h"
#include "engine/gguf/metadata.h"
#include "engine/ops/parameters.h"

namespace shoal {

struct Architecture {
  std::string_view name;
  bool hybrid = false;  // Gated DeltaNet layers between gated attention layers
  bool routed = false;
  bool rope_adjacent = false;
};

// Throws an Error that lists those that there are.
const Architecture& find_architecture(std::string_view name);

// What mixes tokens in a layer.
enum class Mixer : uint8_t { kAttention, kDeltaNet };

struct MoeConfig {
  uint32_t experts = 0;  // zero in a dense model
  uint32_t experts_used = 0;
  uint32_t expert_width = 0;
};

// A model's hyperparameters. Architectures differ only in these and in which tensors they have.
struct ModelConfig {
  std::string architecture;
  uint32_t width = 0;
  uint32_t vocabulary = 0;
  uint32_t context = 0;
  uint32_t ffn_width = 0;  // of the dense FFN or the shared expert; zero if there is neither
  float epsilon = 0;
  std::vector<Mixer> mixers;  // one for each layer, MTP layers apart
  AttentionConfig attention;
  DeltaNetConfig delta_net;
  MoeConfig moe;
  // Of a portion of a model: the tokens that its embedding and output head have rows for.
  std::optional<Range> tokens;
  uint32_t other_partners = 0;

  bool is_portion() const { return tokens.has_value(); }
  uint32_t layers() const { return static_cast<uint32_t>(mixers.size()); }
};

// Throws an Error that names an unsupported architecture or an impossible value.
ModelConfig read_config(const gguf::Metadata& metadata, uint32_t vocabulary);

}  // namespace shoal
