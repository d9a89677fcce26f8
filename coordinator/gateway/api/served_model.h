#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "coordinator/gateway/api/json.h"
#include "coordinator/grammar/grammar.h"
#include "coordinator/text/chat/chat_template.h"
#include "coordinator/text/tokenizer/tokenizer.h"
#include "engine/model/summary.h"
#include "engine/sampling/sampler.h"

namespace shoal::gateway {

// Where Chat Completions puts the model's thinking. In the content, it keeps its tags.
enum class ReasoningPlace : uint8_t { kOwnField, kContent, kBoth, kNowhere };

// As llama-server names them.
inline constexpr std::pair<const char*, ReasoningPlace> kReasoningFormats[] = {
    {"deepseek", ReasoningPlace::kOwnField},
    {"deepseek-legacy", ReasoningPlace::kBoth},
    {"none", ReasoningPlace::kContent},
    {"auto", ReasoningPlace::kOwnField}};

struct ChatDefaults {
  std::optional<bool> think;  // with none, as the request's API or the template would have it
  std::optional<Effort> effort;
  std::optional<uint32_t> thinking_budget;
  ReasoningPlace reasoning_place = ReasoningPlace::kOwnField;
  std::shared_ptr<const Json> template_kwargs;  // an object, or null
  bool continues_assistant = true;  // a last message from the assistant is how the reply begins
  bool strict_tools = false;        // every tool is taken to be strict
};

// What the gateway knows of the model. Once it is being served, any thread may read it.
struct ServedModel {
  // Throws an Error for a vocabulary or a template that cannot be used.
  ServedModel(std::string model_name, const gguf::Metadata& metadata,
              const TemplateSources& templates)
      : name(std::move(model_name)),
        tokenizer(metadata),
        chat_template(templates, tokenizer),
        constraints(tokenizer),
        sampling(default_sampling(metadata)) {}

  std::string name;
  Tokenizer tokenizer;
  ChatTemplate chat_template;
  grammar::Compiler constraints;
  Summary summary = Summary::kNone;
  uint32_t summary_width = 0;

  // For what a request leaves out.
  SamplingParams sampling;
  std::optional<uint64_t> seed;  // with none, each request draws its own
  uint32_t max_tokens = UINT32_MAX;
  bool cache_prompt = true;
  ChatDefaults chat;
};

}  // namespace shoal::gateway
