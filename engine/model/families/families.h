// A family turns the keys of a GGUF file into layers of blocks.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "engine/model/config.h"
#include "engine/model/keys.h"

namespace shoal::families {

// `model` comes with its width, context and epsilon, and with as many empty layers as the trunk
// has. The family fills those, and sets RoPE and whatever else is its own. It throws an Error for a
// variant that it would not run rightly.
using Describe = void(const Keys& keys, ModelConfig& model);

Describe bert;
Describe deepseek4;
Describe glm4moe;
Describe glm5_next;
Describe gpt_oss;
Describe granite;
Describe llama;
Describe minimax_m2;
Describe qwen2;
Describe qwen3;
Describe qwen3moe;
Describe qwen35;
Describe qwen35moe;
Describe qwen3next;
Describe qwen4exp;

// The layer whose entries in the keys' lists an MTP head takes: its own if the file counts it, and
// otherwise the trunk's last.
inline uint32_t last_described(const Keys& keys, const ModelConfig& model) {
  return std::min(model.layers(), keys.count("block_count", kMaxCount) - 1);
}

struct Family {
  std::string_view architecture;  // as `general.architecture` has it
  Describe* describe;
  // Whether its files may declare an MTP head that they neither hold nor count among their layers.
  bool may_miscount_head = false;
};

// Throws an Error that lists those that there are.
const Family& find(std::string_view architecture);

}  // namespace shoal::families
