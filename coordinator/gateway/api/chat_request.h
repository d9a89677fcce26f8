// The one conversation that Chat Completions, Responses and Messages are all translated to.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/gateway/api/json.h"
#include "coordinator/gateway/api/reply.h"
#include "coordinator/gateway/api/served_model.h"

namespace shoal::gateway {

// The answer must be JSON.
struct OutputFormat {
  Json schema;  // null for any object
  bool strict = false;
  std::string field;  // to blame
};

struct ToolChoice {
  enum class Mode : uint8_t { kAuto, kNone, kRequired };

  Mode mode = Mode::kAuto;
  std::vector<std::string> only;  // the tools that may be called; empty for all
  bool parallel = true;
};

struct ChatRequest {
  // Both as Chat Completions has them, which is what templates take.
  Json messages = Json::array();
  Json tools = Json::array();
  Json announced_tools = Json::array();  // the messages describe these, so the template need not
  bool has_strict_tool = false;
  ToolChoice tool_choice;
  std::optional<OutputFormat> format;

  std::optional<bool> think;
  std::optional<bool> think_unless_set;  // a preference, which yields to the server's flags
  std::optional<Effort> effort;
  std::optional<uint32_t> thinking_budget;
  Json template_kwargs = Json::object();
  bool add_generation_prompt = true;
  std::optional<bool>
      continue_last;  // with none, a last message of the assistant's is, if it can be
  std::string messages_field = "messages";

  // For APIs that spell these otherwise.
  void add_message(std::string_view role, std::string content);
  void add_tool(Json tool) { tools.push_back(std::move(tool)); }
  // For a tool that comes in mid-conversation. Among the others it would change the prompt's start,
  // and all would be computed again. Returns its description, for the message at hand.
  std::string announce_tool(Json tool);
  void add_tool_result(std::string call_id, std::string content);
  // These three extend the last message if it is the assistant's, or else begin one.
  void add_reasoning(std::string_view text);
  void add_answer(std::string_view text);
  void add_call(std::string call_id, std::string name, Json arguments);
};

Json make_tool(std::string name, std::string description, const Json* parameters);

// All that follow throw an ApiError.

ChatPrompt prompt_of(const ChatRequest& chat, const ServedModel& model, const MemoryMeter& meter);

// Sets the prompt, how its reply is parsed, and what constrains that.
void prepare_chat(const ChatRequest& chat, const ServedModel& model, const MemoryMeter& meter,
                  ReplyRequest& request);

// Holds a reply that is not a chat's to its format, if it has one.
void constrain(const std::optional<OutputFormat>& format, const ServedModel& model,
               const MemoryMeter& meter, ReplyRequest& request);

}  // namespace shoal::gateway
