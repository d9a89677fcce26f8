#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/numbers.h"
#include "engine/gguf/metadata.h"

namespace shoal {

inline constexpr uint32_t kMaxConvTaps = 16;
inline constexpr uint32_t kMaxHeadSize = 512;
// Heads are whole vectors on every instruction set.
inline constexpr uint32_t kHeadSizeMultiple = 16;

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

struct AttentionConfig {
  uint32_t heads = 0;
  uint32_t kv_heads = 0;
  uint32_t head_size = 0;
  bool gated = false;  // each query head is followed by a gate on its output
  uint32_t rotary_size = 0;
  double rope_base = 0;
  bool rope_adjacent = false;  // rotate pairs (2n, 2n+1), not (n, n + rotary_size/2)

  uint32_t query_width() const { return heads * head_size; }
  uint32_t gated_query_width() const { return query_width() * (gated ? 2 : 1); }
  uint32_t kv_width() const { return kv_heads * head_size; }
};

struct DeltaNetConfig {
  uint32_t key_heads = 0;
  uint32_t value_heads = 0;
  uint32_t head_size = 0;
  uint32_t conv_taps = 0;

  uint32_t value_width() const { return value_heads * head_size; }
  uint32_t conv_width() const { return (2 * key_heads + value_heads) * head_size; }
  // Floats that a sequence keeps for a layer.
  uint64_t state_size() const { return uint64_t{value_width()} * head_size; }
  // Floats that an undoable token leaves in a layer's log: its keys, its values, and four factors
  // for each value head.
  uint32_t log_width() const { return (key_heads + value_heads) * head_size + 4 * value_heads; }
};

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
