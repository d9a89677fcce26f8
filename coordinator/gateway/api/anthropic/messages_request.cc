// Anthropic's Messages requests.
#include <algorithm>
#include <map>
#include <set>

#include "coordinator/gateway/api/anthropic/messages_format.h"
#include "coordinator/gateway/api/apis.h"
#include "coordinator/gateway/api/chat_fields.h"
#include "coordinator/gateway/api/common_fields.h"
#include "coordinator/gateway/api/content.h"
#include "engine/base/error.h"

namespace shoal::gateway {
namespace {

constexpr std::string_view kBetweenBlocks = "\n\n";

// Claude Code begins its system prompt with a line for billing, whose `cch=` changes with every
// request. Left in, no two prompts would share a prefix.
std::string without_attribution(std::string system) {
  const size_t start = system.find("x-anthropic-billing-header:");
  if (start == std::string::npos || (start > 0 && system[start - 1] != '\n')) return system;
  const size_t next = system.find_first_not_of("\r\n", system.find('\n', start));
  return system.erase(start, next - start);
}

ToolChoice read_choice(const Fields& fields) {
  const Fields given = fields.object("tool_choice");
  ToolChoice choice = {.parallel = given.boolean("disable_parallel_tool_use") != true};
  if (given.text("type") == "tool") {
    choice.mode = ToolChoice::Mode::kRequired;
    choice.only = {given.required_text("name")};
  } else {
    choice.mode = read_tool_mode(given, "type");
  }
  return choice;
}

// Translates a request's tools and messages.
class MessagesReader {
 public:
  explicit MessagesReader(ChatRequest& chat) : chat_(chat) {}

  void read(const Fields& fields) {
    std::vector<Fields> tools = fields.objects("tools");
    for (const Fields& tool : tools) {
      if (!is_anthropics_own(tool) && is_deferred(tool))
        deferred_.emplace(read_tool_name(tool), tool);
    }
    // Claude Code asks for each search in a request of its own, and believes the answer.
    if (tools.size() == 1 && tools[0].text("type").value_or("").starts_with("web_search")) {
      refuse_unsupported(tools[0], "type", "a search of the web");
    }

    std::string system = without_attribution(read_text(fields, "system"));
    if (!system.empty()) chat_.add_message("system", std::move(system));
    const std::vector<Fields> messages = fields.objects("messages");
    if (messages.empty()) fields.expected("messages", "an array of at least one message");
    if (tools.empty()) refuse_question_about_media(messages.back());
    for (const Fields& message : messages) read_message(message);

    // Claude Code moves a deferred tool about in its list, which must not change the prompt.
    std::ranges::stable_partition(tools, [](const Fields& tool) { return !is_deferred(tool); });
    for (const Fields& tool : tools) {
      if (is_anthropics_own(tool) || announced_.contains(read_tool_name(tool))) continue;
      chat_.add_tool(read_tool(tool));
    }
  }

 private:
  // Such as web_search. They have no schema, and are left out.
  static bool is_anthropics_own(const Fields& tool) {
    return tool.find("input_schema") == nullptr && tool.text("type").value_or("custom") != "custom";
  }

  static bool is_deferred(const Fields& tool) { return tool.boolean("defer_loading") == true; }

  Json read_tool(const Fields& tool) {
    chat_.has_strict_tool |= tool.boolean("strict") == true;
    return make_tool(read_tool_name(tool), tool.text("description").value_or(""),
                     read_schema(tool, "input_schema"));
  }

  // A deferred tool is described where a block first refers to it, as Anthropic's server does.
  std::string announce(const std::string& name) {
    const auto tool = deferred_.find(name);
    if (tool == deferred_.end() || !announced_.insert(name).second) {
      return concat("The tool ", name, " is available.");
    }
    return chat_.announce_tool(read_tool(tool->second));
  }

  std::optional<std::string> read_tool_change(const Fields& block) {
    const std::optional<std::string> type = block.text("type");
    if (type == "tool_reference") return announce(block.text("tool_name").value_or(""));
    if (type != "tool_addition" && type != "tool_removal") return std::nullopt;
    const Fields tool = block.object("tool");
    const Fields definition = tool.object("definition");
    if (tool.find("definition") != nullptr && !is_anthropics_own(definition)) {
      const std::string name = read_tool_name(definition);
      deferred_.emplace(name, definition);
      return announce(name);
    }
    const std::optional<std::string> name = tool.text("name");
    if (!name) return std::nullopt;
    return type == "tool_addition" ? announce(*name)
                                   : concat("The tool ", *name, " is no longer available.");
  }

  std::string read_block(const Fields& block) {
    std::optional<std::string> change = read_tool_change(block);
    return change ? std::move(*change) : read_part(block);
  }

  std::string read_text(const Fields& fields, const std::string& name) {
    return read_content(fields, name, kBetweenBlocks,
                        [this](const Fields& block) { return read_tool_change(block); });
  }

  void read_assistant_blocks(const Fields& message) {
    chat_.add_answer("");
    for (const Fields& block : message.objects("content")) {
      const std::optional<std::string> type = block.text("type");
      if (type == "thinking") {
        chat_.add_reasoning(block.required_text("thinking"));
      } else if (type == "tool_use") {
        const Json* input = block.find("input");
        chat_.add_call(block.text("id").value_or(""), block.required_text("name"),
                       input != nullptr ? *input : Json());
      } else {
        chat_.add_answer(read_block(block));
      }
    }
  }

  void read_user_blocks(const Fields& message) {
    std::string text;
    bool has_results = false;
    for (const Fields& block : message.objects("content")) {
      if (block.text("type") == "tool_result") {
        chat_.add_tool_result(block.text("tool_use_id").value_or(""), read_text(block, "content"));
        has_results = true;
      } else {
        append_part(read_block(block), kBetweenBlocks, text);
      }
    }
    if (!text.empty() || !has_results) chat_.add_message("user", std::move(text));
  }

  void read_message(const Fields& message) {
    const std::string role = message.required_text("role");
    const Json* content = message.find("content");
    const bool has_blocks = content != nullptr && content->is_array();
    if (role == "assistant") {
      if (has_blocks) return read_assistant_blocks(message);
      chat_.add_answer(read_text(message, "content"));
    } else if (role == "user" && has_blocks) {
      read_user_blocks(message);
    } else if (role == "user" || role == "system") {
      chat_.add_message(role, read_text(message, "content"));
    } else {
      message.refuse("role", "must be user, assistant or system");
    }
  }

  ChatRequest& chat_;
  std::map<std::string, Fields> deferred_;  // by name
  std::set<std::string> announced_;
};

ChatRequest read_chat(const Fields& fields, const MemoryMeter& meter) {
  ChatRequest chat;
  chat.tool_choice = read_choice(fields);
  const Fields output = fields.object("output_config");
  chat.format = read_output_format(output, "format");
  if (!chat.format) chat.format = read_output_format(fields, "output_format");
  if (chat.format) chat.format->strict = true;
  if (!chat.format) chat.format = read_response_format(fields, meter);
  chat.think_unless_set = false;  // this API thinks only when it is asked to
  const Json* effort = output.find("effort");
  if (effort != nullptr && effort->is_string())
    chat.effort = effort_named(effort->get<std::string>());
  read_thinking(fields, chat);
  read_continuation(fields, chat);
  MessagesReader(chat).read(fields);
  return chat;
}

}  // namespace

ReplyRequest read_messages_request(std::string body, const ServedModel& model,
                                   const MemoryMeter& meter) {
  const Json object = parse_body(std::move(body), meter);
  const Fields fields(&object);
  ReplyRequest request = read_common_fields(fields, model, meter);
  request.format = make_messages_format(model.name);
  prepare_chat(read_chat(fields, meter), model, meter, request);
  return request;
}

LazyText count_message_tokens(std::string body, const ServedModel& model,
                              const MemoryMeter& meter) {
  const Json object = parse_body(std::move(body), meter);
  const ChatPrompt prompt = prompt_of(read_chat(Fields(&object), meter), model, meter);
  return LazyText(
      serialize({{"input_tokens", model.chat_template.tokens_of(prompt, meter).size()}}));
}

}  // namespace shoal::gateway
