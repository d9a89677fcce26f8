#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/text/calls/code_tracker.h"
#include "coordinator/text/chat/effort.h"
#include "coordinator/text/dialects/dialect.h"
#include "coordinator/text/marked_text.h"
#include "coordinator/text/tokenizer/tokenizer.h"

namespace shoal {

class ProbedTemplate;

// The fields of an OpenAI chat request, as the client sent them and not yet checked, but that each
// message's content is no longer in parts. A null pointer and a JSON null both mean that the field
// is absent.
struct Conversation {
  const nlohmann::ordered_json* messages = nullptr;
  const nlohmann::ordered_json* tools = nullptr;
  const nlohmann::ordered_json* template_kwargs = nullptr;  // such as enable_thinking
  bool add_generation_prompt = true;
  bool continues_last = false;   // the last message, an assistant's, is how the reply begins
  std::optional<Effort> effort;  // the template gets the nearest that it takes
};

struct ChatPrompt {
  MarkedText text;
  const Dialect* dialect = nullptr;
  bool starts_in_reasoning = false;  // the prompt leaves a think block open
  bool may_open_reasoning = false;   // it leaves that to the model
  CodeTracker answer_so_far;
};

// Jinja.
struct TemplateSources {
  std::string_view chat;
  std::string_view tool_use;  // for conversations with tools; empty if `chat` serves those too
};

extern const std::string_view kChatMlTemplate;

// The file's own, or ChatML if it has none.
TemplateSources chat_template_sources(const gguf::Metadata& metadata);

// Turns conversations into prompts. The tokenizer must outlive it. Immutable, so any thread may
// call. A conversation that is malformed, or that the template refuses, throws an Error.
class ChatTemplate {
 public:
  // Throws an Error for a chat source that is not Jinja that we can run, naming the line, and for
  // one that never prints the messages.
  ChatTemplate(const TemplateSources& sources, const Tokenizer& tokenizer);
  ~ChatTemplate();

  ChatPrompt render(const Conversation& conversation) const;
  // With BOS, if the model wants one.
  std::vector<Token> tokens_of(const ChatPrompt& prompt, const MemoryMeter& meter = {}) const;

  const std::string& source() const;
  // Why the source for tools cannot be used, so that the other serves those too. Empty if it can.
  const std::string& tool_use_fault() const { return tool_use_fault_; }
  // These two are of the template that is used with tools.
  const Dialect& dialect() const;
  bool has_readable_calls() const;

 private:
  const ProbedTemplate& template_for_tools() const { return tool_use_ ? *tool_use_ : *chat_; }

  const Tokenizer& tokenizer_;
  std::unique_ptr<const ProbedTemplate> chat_;
  std::unique_ptr<const ProbedTemplate> tool_use_;  // null if there is none
  std::string tool_use_fault_;
};

}  // namespace shoal
