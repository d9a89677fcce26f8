#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "coordinator/text/chat_template.h"
#include "coordinator/text/tokenizer.h"
#include "engine/sampling/sampler.h"

namespace shoal::gateway {

// What the gateway knows of the model. Once it is being served, any thread may read it.
struct ServedModel {
  // Throws an Error for a vocabulary or a template that cannot be used.
  ServedModel(std::string model_name, const gguf::Metadata& metadata,
              std::string_view template_source)
      : name(std::move(model_name)),
        tokenizer(metadata),
        chat_template(template_source, tokenizer),
        sampling(default_sampling(metadata)) {}

  std::string name;
  Tokenizer tokenizer;
  ChatTemplate chat_template;
  SamplingParams sampling;       // for what a request leaves out
  std::optional<uint64_t> seed;  // likewise; with none, each request draws its own
};

}  // namespace shoal::gateway
