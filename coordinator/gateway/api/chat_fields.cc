#include "coordinator/gateway/api/chat_fields.h"

#include "coordinator/gateway/api/common_fields.h"
#include "engine/base/error.h"

namespace shoal::gateway {
namespace {

// Zero ends the thinking at once, and -1 lifts the server's limit.
void read_budget(const Fields& fields, const char* name, ChatRequest& chat) {
  if (const auto tokens = fields.integer(name, -1, INT32_MAX)) {
    chat.thinking_budget = static_cast<uint32_t>(*tokens);
  }
}

// Some clients send a bare true or false under the names that others use for objects.
Fields thinking_options(const Fields& fields, const char* name, ChatRequest& chat) {
  const Json* value = fields.find(name);
  if (value != nullptr && value->is_boolean()) chat.think = value->get<bool>();
  return value != nullptr && value->is_object() ? fields.object(name) : Fields(nullptr);
}

// vLLM also takes a schema as JSON in a string.
std::optional<OutputFormat> read_bare_schema(const Fields& fields, const std::string& name,
                                             const MemoryMeter& meter) {
  const Json* given = fields.find(name);
  if (given == nullptr) return std::nullopt;
  if (!given->is_string())
    return OutputFormat{.schema = *read_schema(fields, name), .field = fields.path(name)};
  meter.take(cost_of_values(given->get_ref<const std::string&>()));
  try {
    return OutputFormat{.schema = parse_body(given->get<std::string>()),
                        .field = fields.path(name)};
  } catch (const ApiError&) {
    fields.expected(name, "a JSON schema");
  }
}

}  // namespace

std::optional<bool> read_thinking_switch(const Fields& kwargs) {
  // A template would take the string "false" for true.
  if (const auto think = kwargs.boolean("enable_thinking")) return think;
  const Json* thinking = kwargs.find("thinking");
  if (thinking == nullptr || !thinking->is_boolean()) return std::nullopt;
  return thinking->get<bool>();
}

void read_thinking(const Fields& fields, ChatRequest& chat) {
  const Fields reasoning = thinking_options(fields, "reasoning", chat);
  for (const auto& effort : {reasoning.text("effort"), fields.text("reasoning_effort")}) {
    if (effort == "none") chat.think = false;
    if (effort) chat.think_unless_set = true;
    if (effort) chat.effort = effort_named(*effort);
  }
  const Fields thinking = thinking_options(fields, "thinking", chat);
  if (const auto type = thinking.text("type")) {
    (*type == "adaptive" ? chat.think_unless_set : chat.think) = *type != "disabled";
  }
  if (const auto think = fields.boolean("enable_thinking")) chat.think = think;
  if (const auto think = read_thinking_switch(fields.object("chat_template_kwargs"))) {
    chat.think = think;
  }
  if (const Json* kwargs = fields.find("chat_template_kwargs")) chat.template_kwargs = *kwargs;

  read_budget(reasoning, "max_tokens", chat);
  read_budget(thinking, "budget_tokens", chat);
  for (const char* name : {"thinking_budget", "thinking_token_budget", "thinking_budget_tokens",
                           "reasoning_budget_tokens"}) {
    read_budget(fields, name, chat);
  }
}

void read_continuation(const Fields& fields, ChatRequest& chat) {
  const std::optional<bool> opens_turn = fields.boolean("add_generation_prompt");
  chat.add_generation_prompt = opens_turn.value_or(true);
  if (opens_turn) chat.continue_last = false;
  // llama-server also takes the name of the field to continue, which the message itself shows.
  if (const Json* given = fields.find("continue_final_message")) {
    chat.continue_last = given->is_string() || fields.boolean("continue_final_message") == true;
  }
}

ToolChoice::Mode read_tool_mode(const Fields& fields, const std::string& name) {
  const std::string mode = fields.text(name).value_or("auto");
  if (mode == "auto") return ToolChoice::Mode::kAuto;
  if (mode == "none") return ToolChoice::Mode::kNone;
  if (mode == "required" || mode == "any") return ToolChoice::Mode::kRequired;
  fields.refuse(name, "must be auto, none or required, or an object that names a tool");
}

ToolChoice read_tool_choice(const Fields& fields, std::string (*name_of)(const Fields& tool)) {
  ToolChoice choice{.parallel = fields.boolean("parallel_tool_calls") != false};
  const Json* given = fields.find("tool_choice");
  if (given == nullptr || given->is_string()) {
    choice.mode = read_tool_mode(fields, "tool_choice");
    return choice;
  }
  const Fields object = fields.object("tool_choice");
  if (object.text("type") != "allowed_tools") {
    choice.mode = ToolChoice::Mode::kRequired;
    choice.only = {name_of(object)};
    return choice;
  }
  const Fields allowed = object.find("allowed_tools") ? object.object("allowed_tools") : object;
  for (const Fields& tool : allowed.objects("tools")) choice.only.push_back(name_of(tool));
  choice.mode = choice.only.empty() ? ToolChoice::Mode::kNone : read_tool_mode(allowed, "mode");
  return choice;
}

std::string read_tool_name(const Fields& tool) {
  std::string name = tool.required_text("name");
  constexpr size_t kLongest = 128;
  static_assert(2 * kLongest + 2 <= Peek::kLongestWord, "room for NAMESPACE__NAME");
  if (name.empty() || name.size() > kLongest || name.find_first_of("<>\n") != std::string::npos) {
    tool.refuse("name", concat("must have 1 to ", kLongest, " bytes, and no <, > or line break"));
  }
  return name;
}

void read_tools(const Fields& fields, ChatRequest& chat) {
  for (const Fields& tool : fields.objects("tools")) {
    if (tool.text("type").value_or("function") != "function") {
      refuse_unsupported(tool, "type", "a tool that is not a function");
    }
    const Fields function = tool.object("function");
    read_tool_name(function);
    read_schema(function, "parameters");
    chat.has_strict_tool |= function.boolean("strict") == true;
  }
  if (const Json* tools = fields.find("tools")) chat.tools = *tools;
}

const Json* read_schema(const Fields& fields, const std::string& name) {
  const Json* schema = fields.find(name);
  if (schema != nullptr && !schema->is_object()) fields.expected(name, "a JSON schema");
  return schema;
}

std::optional<OutputFormat> read_output_format(const Fields& fields, const std::string& name) {
  const Fields format = fields.object(name);
  const Fields details = format.find("json_schema") ? format.object("json_schema") : format;
  const Json* schema = read_schema(details, "schema");
  const std::string type = format.text("type").value_or(schema ? "json_schema" : "text");
  if (type == "text") return std::nullopt;
  if (type != "json_object" && type != "json_schema") {
    format.refuse("type", "must be text, json_object or json_schema");
  }
  if (type == "json_schema" && schema == nullptr) details.expected("schema", "a JSON schema");
  // Clients of llama-server send an empty schema with json_object.
  const bool any_object = schema == nullptr || (type == "json_object" && schema->empty());
  return OutputFormat{
      .schema = any_object ? Json() : *schema,
      .strict = details.boolean("strict") == true || format.boolean("strict") == true,
      .field = fields.path(name)};
}

std::optional<OutputFormat> read_response_format(const Fields& fields, const MemoryMeter& meter) {
  const Fields structured = fields.object("structured_outputs");
  for (const char* name : {"choice", "regex", "grammar", "structural_tag", "whitespace_pattern",
                           "disable_any_whitespace", "disable_additional_properties"}) {
    refuse_if_given(structured, name, "a constraint other than a JSON schema");
  }
  for (const auto& [owner, name] :
       {std::pair(&fields, "json_schema"), std::pair(&fields, "guided_json"),
        std::pair(&structured, "json")}) {
    if (auto format = read_bare_schema(*owner, name, meter)) return format;
  }
  if (structured.boolean("json_object") == true) {
    return OutputFormat{.field = structured.path("json_object")};
  }
  return read_output_format(fields, "response_format");
}

}  // namespace shoal::gateway
