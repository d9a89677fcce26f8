// Reading the parts of a conversation that several APIs spell alike. All throw an ApiError that
// names the field at fault.
#pragma once

#include <optional>
#include <string>

#include "coordinator/gateway/api/chat_request.h"

namespace shoal::gateway {

// What a template's variables say: `enable_thinking`, or else a `thinking` that is true or false.
std::optional<bool> read_thinking_switch(const Fields& kwargs);

// `reasoning_effort`, `enable_thinking`, the budgets and `chat_template_kwargs`, in the spellings
// of OpenAI and of the open servers.
void read_thinking(const Fields& fields, ChatRequest& chat);

// `continue_final_message` and `add_generation_prompt`.
void read_continuation(const Fields& fields, ChatRequest& chat);

// "auto", "none" or "required".
ToolChoice::Mode read_tool_mode(const Fields& fields, const std::string& name);

// OpenAI's `tool_choice` and `parallel_tool_calls`. Its two APIs differ in how they name a tool.
ToolChoice read_tool_choice(const Fields& fields, std::string (*name_of)(const Fields& tool));

// A tool's `name`, which must be one that a call can hold.
std::string read_tool_name(const Fields& tool);

// `tools`, as Chat Completions has them.
void read_tools(const Fields& fields, ChatRequest& chat);

// A schema if one is given, or else null.
const Json* read_schema(const Fields& fields, const std::string& name);

// {"type": "text" | "json_object" | "json_schema", ...}, with the schema beside the type or under
// `json_schema`.
std::optional<OutputFormat> read_output_format(const Fields& fields, const std::string& name);
// `response_format`, llama-server's `json_schema`, or vLLM's `structured_outputs` or `guided_json`.
std::optional<OutputFormat> read_response_format(const Fields& fields, const MemoryMeter& meter);

}  // namespace shoal::gateway
