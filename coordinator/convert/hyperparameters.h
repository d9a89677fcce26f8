// Turning a checkpoint's config.json into GGUF keys.
#pragma once

#include <vector>

#include "coordinator/convert/json_value.h"
#include "engine/gguf/writer.h"
#include "engine/model/config.h"

namespace shoal::hub {

struct Hyperparameters {
  ModelConfig model;       // as the engine will read it
  bool is_qwen35 = false;  // whose checkpoints have their own way with norms, and an MTP head
  bool tied_head = false;
  std::vector<float> rope_divisors;  // empty unless RoPE is scaled as in Llama 3
};

// The part of config.json that describes the language model.
inline JsonValue text_config(const JsonValue& config) {
  return config["text_config"].otherwise(config);
}

// Call before adding any tensor. Throws an Error for a model that the engine would not run as
// transformers does.
Hyperparameters add_hyperparameters(const JsonValue& config, bool has_mtp_layer, Summary summary,
                                    gguf::Writer& out);

// The `general.sampling.*` keys, from generation_config.json.
void add_sampling_defaults(const JsonValue& generation, gguf::Writer& out);

}  // namespace shoal::hub
