// OpenAI's Responses requests, without stored state.
#include "coordinator/gateway/api/apis.h"
#include "coordinator/gateway/api/chat_fields.h"
#include "coordinator/gateway/api/common_fields.h"
#include "coordinator/gateway/api/content.h"
#include "coordinator/gateway/api/openai/responses_format.h"
#include "engine/base/error.h"

namespace shoal::gateway {
namespace {

using Kind = ClientTool::Kind;

constexpr const char* kToolSearch = "tool_search";

// Codex's prompts name the tools of its default namespace without it.
std::string flat_name(const std::string& space, const std::string& name) {
  if (space == "functions") return name;
  return space.empty() || space.ends_with('_') ? space + name : concat(space, "__", name);
}

// Of a call, or of a tool that `tool_choice` names.
std::string referenced_name(const Fields& reference) {
  return flat_name(reference.text("namespace").value_or(""), reference.required_text("name"));
}

// The model is told of the tool's grammar, but not held to it.
Json custom_parameters(const Fields& tool) {
  std::string description = "The tool's whole input, as plain text";
  const Fields format = tool.object("format");
  if (const auto definition = format.text("definition")) {
    description +=
        concat(", in this ", format.text("syntax").value_or(""), " grammar:\n", *definition);
  }
  Json schema = {{"type", "object"}};
  schema["properties"][kCustomInput] = {{"type", "string"}, {"description", description}};
  schema["required"].push_back(kCustomInput);
  return schema;
}

// Translates a request's tools and input.
class InputReader {
 public:
  explicit InputReader(ChatRequest& chat) : chat_(chat) {}

  void read(const Fields& fields) {
    chat_.messages_field = "input";
    for (Json& tool : new_tools(fields)) chat_.add_tool(std::move(tool));
    if (auto instructions = fields.text("instructions"); !instructions.value_or("").empty()) {
      chat_.add_message("system", std::move(*instructions));
    }
    const Json* input = fields.find("input");
    if (input != nullptr && input->is_string()) {
      return chat_.add_message("user", input->get<std::string>());
    }
    if (input == nullptr || !input->is_array()) fields.expected("input", "a string or an array");
    const std::vector<Fields> items = fields.objects("input");
    for (const Fields& item : items) read_item(item);
    if (chat_.messages.empty()) fields.refuse("input", "has no messages");
    if (items.empty()) return;
    if (names_.empty()) refuse_question_about_media(items.back());
    if (items.back().text("status") == "completed" && !chat_.continue_last)
      chat_.continue_last = false;
  }

  ClientTools take_names() { return std::move(names_); }

 private:
  // Those among `owner`'s tools that are not known yet. Tools that OpenAI runs itself, such as
  // web_search, have no name and are left out: Codex offers them unasked.
  std::vector<Json> new_tools(const Fields& owner, const std::string& space = "") {
    std::vector<Json> tools;
    for (const Fields& tool : owner.objects("tools")) {
      const std::string type = tool.text("type").value_or("function");
      if (type == "namespace") {
        if (!space.empty()) refuse_unsupported(tool, "type", "a namespace inside another");
        for (Json& inner : new_tools(tool, read_tool_name(tool))) tools.push_back(std::move(inner));
      } else if (type == "function" || type == "custom") {
        const Kind kind = type == "custom" ? Kind::kCustom : Kind::kFunction;
        add_if_new(tool, {read_tool_name(tool), space, kind}, tools);
      } else if (type == kToolSearch && tool.text("execution") == "client") {
        add_if_new(tool, {.name = kToolSearch, .kind = Kind::kSearch}, tools);
      } else if (tool.find("name") != nullptr) {
        tool.refuse("type", "must be function, custom or namespace");
      }
    }
    return tools;
  }

  void add_if_new(const Fields& tool, const ClientTool& known, std::vector<Json>& tools) {
    const std::string name = flat_name(known.space, known.name);
    if (!names_.emplace(name, known).second) return;
    const Json custom = known.kind == Kind::kCustom ? custom_parameters(tool) : Json();
    tools.push_back(make_tool(name, tool.text("description").value_or(""),
                              custom.is_null() ? read_schema(tool, "parameters") : &custom));
    chat_.has_strict_tool |= tool.boolean("strict") == true;
  }

  void read_message(const Fields& item) {
    const std::string role = item.required_text("role");
    std::string text = read_content(item, "content", "\n");
    if (role == "assistant") return chat_.add_answer(text);
    if (role != "user" && role != "system" && role != "developer") {
      item.refuse("role", "must be user, assistant, system or developer");
    }
    chat_.add_message(role, std::move(text));
  }

  std::string found_tools(const Fields& output) {
    std::string text;
    for (Json& tool : new_tools(output)) text += chat_.announce_tool(std::move(tool)) + "\n";
    return text.empty() ? "No new tools were found." : text;
  }

  void read_item(const Fields& item) {
    const std::string type = item.text("type").value_or("message");
    const std::string call_id = item.text("call_id").value_or("");
    const Json* given = item.find("arguments");
    const auto arguments = [given] { return given != nullptr ? *given : Json(); };
    if (type == "message") {
      read_message(item);
    } else if (type == "reasoning") {
      std::string text = read_content(item, "content", "\n\n");
      if (text.empty()) text = read_content(item, "summary", "\n\n");
      if (!text.empty()) chat_.add_reasoning(text);
    } else if (type == "function_call") {
      chat_.add_call(call_id, referenced_name(item), arguments());
    } else if (type == "custom_tool_call") {
      chat_.add_call(call_id, referenced_name(item), {{kCustomInput, item.required_text("input")}});
    } else if (type == "function_call_output" || type == "custom_tool_call_output") {
      chat_.add_tool_result(call_id, read_content(item, "output", "\n"));
    } else if (type == "tool_search_call") {
      chat_.add_call(call_id, kToolSearch, arguments());
    } else if (type == "tool_search_output") {
      chat_.add_tool_result(call_id, found_tools(item));
    } else if (type == "additional_tools") {
      for (Json& tool : new_tools(item)) chat_.add_tool(std::move(tool));
    } else if (type == "item_reference") {
      refuse_unsupported(item, "type", "an item that the server keeps between requests");
    } else if (!type.ends_with("_call") && !type.ends_with("_output")) {
      // Those are traces of hosted tools, from turns that another server answered.
      chat_.add_message("system", left_out(type));
    }
  }

  ChatRequest& chat_;
  ClientTools names_;
};

Json repeated_settings(const Fields& fields, const ServedModel& model) {
  Json settings = {{"model", model.name},
                   {"tools", Json::array()},
                   {"tool_choice", "auto"},
                   {"parallel_tool_calls", true}};
  for (const char* name : {"tools", "tool_choice", "parallel_tool_calls", "instructions", "text",
                           "reasoning", "temperature", "top_p", "max_output_tokens", "metadata"}) {
    if (const Json* value = fields.find(name)) settings[name] = *value;
  }
  return settings;
}

}  // namespace

ReplyRequest read_responses_request(std::string body, const ServedModel& model,
                                    const MemoryMeter& meter) {
  const Json object = parse_body(std::move(body), meter);
  const Fields fields(&object);
  for (const char* name : {"previous_response_id", "conversation", "prompt", "background"}) {
    refuse_if_given(fields, name, "state that the server keeps between requests");
  }
  if (fields.integer("top_logprobs", 0, INT32_MAX) > 0) {
    refuse_unsupported(fields, "top_logprobs", "log-probabilities outside Chat Completions");
  }
  ReplyRequest request = read_common_fields(fields, model, meter);
  request.overflow_in_stream = request.stream;

  ChatRequest chat;
  chat.tool_choice = read_tool_choice(fields, referenced_name);
  chat.format = read_output_format(fields.object("text"), "format");
  if (!chat.format) chat.format = read_response_format(fields, meter);
  read_thinking(fields, chat);
  read_continuation(fields, chat);
  InputReader input(chat);
  input.read(fields);
  Json settings = repeated_settings(fields, model);
  // An event that repeats them is made by way of several copies.
  request.other_bytes += 8 * bytes_of(settings);
  request.format = make_responses_format(std::move(settings), input.take_names());
  prepare_chat(chat, model, meter, request);
  return request;
}

}  // namespace shoal::gateway
