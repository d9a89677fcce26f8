#include "coordinator/gateway/api/chat_request.h"

#include <algorithm>
#include <set>

#include "coordinator/gateway/api/chat_fields.h"
#include "engine/base/error.h"

namespace shoal::gateway {
namespace {

using Mode = ToolChoice::Mode;

// The text library and the grammar know no field names.
template <typename Work>
auto blaming(const std::string& field, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    throw ApiError{.message = error.what(), .param = field, .code = "invalid_value"};
  }
}

Json& assistant_turn(ChatRequest& chat) {
  if (chat.messages.empty() || chat.messages.back()["role"] != "assistant") {
    chat.add_message("assistant", "");
  }
  return chat.messages.back();
}

void add_paragraph(Json& field, std::string_view text) {
  if (field.is_null()) field = "";
  std::string& all = field.get_ref<std::string&>();
  if (!all.empty() && !text.empty()) all += "\n\n";
  all += text;
}

// What the request or the server says outright, from the strongest say to the weakest.
std::optional<bool> ordered_thinking(const ChatRequest& chat, const ServedModel& model) {
  if (chat.think) return chat.think;
  if (model.chat.think) return model.chat.think;
  return read_thinking_switch(Fields(model.chat.template_kwargs.get()));
}

// With no order, a preference decides, and with neither the template does.
std::optional<bool> wants_thinking(const ChatRequest& chat, const ServedModel& model) {
  if (const std::optional<bool> think = ordered_thinking(chat, model)) return think;
  if (chat.think_unless_set) return chat.think_unless_set;
  if (model.chat.effort) return model.chat.effort != Effort::kNone;
  return std::nullopt;
}

Json template_kwargs(const ChatRequest& chat, const ServedModel& model) {
  Json kwargs = model.chat.template_kwargs ? *model.chat.template_kwargs : Json::object();
  if (chat.effort || model.chat.effort) kwargs.erase("reasoning_effort");
  // DeepSeek's templates show the model its schema.
  if (chat.format && !chat.format->schema.is_null())
    kwargs["response_format"] = chat.format->schema;
  kwargs.update(chat.template_kwargs);
  if (const std::optional<bool> think = wants_thinking(chat, model)) {
    kwargs["enable_thinking"] = *think;
    // DeepSeek's templates heed this one first, so it must not disagree.
    if (kwargs.contains("thinking") && kwargs["thinking"].is_boolean()) kwargs["thinking"] = *think;
  }
  return kwargs;
}

// Some templates have no switch, so thinking that is off also asks for their lowest level.
std::optional<Effort> effort_of(const ChatRequest& chat, const ServedModel& model) {
  if (chat.effort) return chat.effort;
  if (model.chat.effort) return model.chat.effort;
  return wants_thinking(chat, model) == false ? std::optional(Effort::kNone) : std::nullopt;
}

// A level among the template's own arguments reaches it as it is.
bool asks_for_effort(const ChatRequest& chat, const ServedModel& model) {
  const Json kwargs = template_kwargs(chat, model);
  if (kwargs.contains("reasoning_effort")) return kwargs["reasoning_effort"] != "none";
  return effort_of(chat, model) != Effort::kNone;
}

// Where the template has not turned the thinking off, only a budget can. A budget costs a grammar,
// so none is set for a model that merely might think.
std::optional<uint32_t> thinking_budget_of(const ChatRequest& chat, const ServedModel& model,
                                           const ChatPrompt& prompt) {
  if (chat.thinking_budget) return chat.thinking_budget;
  const bool will_think =
      prompt.starts_in_reasoning || (prompt.may_open_reasoning && prompt.dialect->has_channels);
  // A prompt that asks for some effort must not be cut off for a mere preference.
  if (will_think && wants_thinking(chat, model) == false &&
      (ordered_thinking(chat, model) == false || !asks_for_effort(chat, model))) {
    return 0;
  }
  return model.chat.thinking_budget;
}

// A format or a required call fixes how the reply begins, and a call closes its message.
bool continues_last(const ChatRequest& chat, const ServedModel& model) {
  const bool has_last = !chat.messages.empty() && chat.messages.back().is_object();
  const Fields last(has_last ? &chat.messages.back() : nullptr);
  const Json* role = last.find("role");
  const Json* calls = last.find("tool_calls");
  const bool can = role != nullptr && *role == "assistant" &&
                   (calls == nullptr || calls->empty()) && !chat.format &&
                   chat.tool_choice.mode != Mode::kRequired;
  if (chat.continue_last == true && !can) {
    Fields(nullptr).refuse("continue_final_message",
                           "needs a last message from the assistant that has no calls, and a "
                           "reply that is held to no format or call");
  }
  return can && chat.continue_last.value_or(model.chat.continues_assistant);
}

// A call's arguments come as JSON in a string, which is parsed for the template. The messages are
// not yet checked, and `contains` is false for whatever is not an object.
size_t cost_of_arguments(const Json& messages) {
  size_t cost = 0;
  for (const Json& message : messages) {
    if (!message.contains("tool_calls")) continue;
    for (const Json& call : message["tool_calls"]) {
      if (!call.contains("function") || !call["function"].contains("arguments")) continue;
      const Json& arguments = call["function"]["arguments"];
      if (arguments.is_string()) cost += cost_of_values(arguments.get_ref<const std::string&>());
    }
  }
  return cost;
}

// Only with its tools does a template say how to call one.
const Json* shown_tools(const ChatRequest& chat) {
  if (chat.tool_choice.mode == Mode::kNone) return nullptr;
  return chat.tools.empty() ? &chat.announced_tools : &chat.tools;
}

[[noreturn]] void refuse_choice(std::string_view problem) {
  throw ApiError{.message = concat("'tool_choice' ", problem),
                 .param = "tool_choice",
                 .code = "invalid_value"};
}

// They point into `chat`.
std::vector<grammar::Tool> callable_tools(const ChatRequest& chat) {
  const ToolChoice& choice = chat.tool_choice;
  if (choice.mode == Mode::kNone) return {};
  const std::set<std::string> only(choice.only.begin(), choice.only.end());
  std::set<std::string> unknown = only;
  std::vector<grammar::Tool> tools;
  for (const Json* list : {&chat.tools, &chat.announced_tools}) {
    for (const Json& tool : *list) {
      const Fields function = Fields(&tool).object("function");
      std::string name = function.required_text("name");
      if (!only.empty() && !only.contains(name)) continue;
      unknown.erase(name);
      tools.push_back({std::move(name), function.find("parameters")});
    }
  }
  if (!unknown.empty()) {
    refuse_choice(concat("names '", *unknown.begin(), "', which is not among the 'tools'"));
  }
  if (tools.empty() && choice.mode == Mode::kRequired) {
    refuse_choice("requires a call, but there are no 'tools'");
  }
  return tools;
}

ToolSignatures signatures_of(const std::vector<grammar::Tool>& tools) {
  ToolSignatures signatures;
  for (const auto& [name, parameters] : tools) {
    signatures.emplace(name, parameters != nullptr ? read_signature(*parameters) : ToolSignature());
  }
  return signatures;
}

CallGuarantee guarantee_of(const grammar::ReplyShape& shape,
                           std::shared_ptr<const grammar::ReplyConstraint> constraint) {
  // Where a call is required, the grammar holds from the answer's first byte. Beside a format it
  // cannot tell, for a value of that may look like a call.
  std::vector<std::string> triggers = {""};
  if (!shape.call_required) triggers = shape.format ? std::vector<std::string>() : shape.triggers();
  return {.triggers = std::move(triggers),
          .admits = [parallel = shape.parallel_calls,
                     constraint = std::move(constraint)](std::span<const CallDelta> calls) {
            return (parallel || calls.size() == 1) &&
                   std::ranges::all_of(calls, [&](const CallDelta& call) {
                     return constraint->admits(call.name, call.arguments);
                   });
          }};
}

std::optional<grammar::JsonFormat> json_format(const std::optional<OutputFormat>& format) {
  if (!format) return std::nullopt;
  return grammar::JsonFormat{format->schema.is_null() ? nullptr : &format->schema, format->strict};
}

// Without a promise to keep, calls go unconstrained, which costs nothing.
bool constrains_calls(const ChatRequest& chat, const ServedModel& model) {
  const ToolChoice& choice = chat.tool_choice;
  return choice.mode == Mode::kRequired || !choice.only.empty() || !choice.parallel ||
         chat.has_strict_tool || model.chat.strict_tools || chat.format;
}

std::shared_ptr<const grammar::ReplyConstraint> constrain_to(const grammar::ReplyShape& shape,
                                                             const std::string& field,
                                                             const ServedModel& model,
                                                             const MemoryMeter& meter,
                                                             ReplyRequest& request) {
  auto constraint = blaming(field, [&] { return model.constraints.compile(shape, meter); });
  request.generation.constraint = constraint;
  if (constraint) request.other_bytes += constraint->bytes();
  return constraint;
}

grammar::Thinking thinking_after(const ChatPrompt& prompt) {
  if (prompt.starts_in_reasoning) return grammar::Thinking::kOpen;
  return prompt.may_open_reasoning ? grammar::Thinking::kPossible : grammar::Thinking::kNone;
}

}  // namespace

void ChatRequest::add_message(std::string_view role, std::string content) {
  Json& message = messages.emplace_back();
  message["role"] = role;
  message["content"] = std::move(content);
}

std::string ChatRequest::announce_tool(Json tool) {
  announced_tools.push_back(std::move(tool));
  return "This tool is now available:\n" + serialize(announced_tools.back());
}

void ChatRequest::add_tool_result(std::string call_id, std::string content) {
  add_message("tool", std::move(content));
  messages.back()["tool_call_id"] = std::move(call_id);
}

void ChatRequest::add_reasoning(std::string_view text) {
  add_paragraph(assistant_turn(*this)["reasoning_content"], text);
}

void ChatRequest::add_answer(std::string_view text) {
  add_paragraph(assistant_turn(*this)["content"], text);
}

void ChatRequest::add_call(std::string call_id, std::string name, Json arguments) {
  Json& call = assistant_turn(*this)["tool_calls"].emplace_back();
  call["id"] = std::move(call_id);
  call["function"]["name"] = std::move(name);
  call["function"]["arguments"] = std::move(arguments);
}

Json make_tool(std::string name, std::string description, const Json* parameters) {
  Json tool = {{"type", "function"}};
  Json& function = tool["function"];
  function["name"] = std::move(name);
  if (!description.empty()) function["description"] = std::move(description);
  if (parameters != nullptr) function["parameters"] = *parameters;
  return tool;
}

ChatPrompt prompt_of(const ChatRequest& chat, const ServedModel& model, const MemoryMeter& meter) {
  meter.take(cost_of_arguments(chat.messages));
  const Json kwargs = template_kwargs(chat, model);
  const bool continues = continues_last(chat, model);
  Conversation conversation = {.messages = &chat.messages,
                               .tools = shown_tools(chat),
                               .template_kwargs = &kwargs,
                               .add_generation_prompt = chat.add_generation_prompt || continues,
                               .continues_last = continues};
  if (!kwargs.contains("reasoning_effort")) conversation.effort = effort_of(chat, model);
  return blaming(chat.messages_field, [&] { return model.chat_template.render(conversation); });
}

void prepare_chat(const ChatRequest& chat, const ServedModel& model, const MemoryMeter& meter,
                  ReplyRequest& request) {
  const std::vector<grammar::Tool> tools = callable_tools(chat);
  const ChatPrompt prompt = prompt_of(chat, model, meter);
  request.prompt_field = chat.messages_field;
  request.generation.prompt = model.chat_template.tokens_of(prompt, meter);

  grammar::ReplyShape shape = {.format = json_format(chat.format),
                               .dialect = prompt.dialect,
                               .call_required = chat.tool_choice.mode == Mode::kRequired,
                               .parallel_calls = chat.tool_choice.parallel,
                               .thinking = thinking_after(prompt),
                               .thinking_budget = thinking_budget_of(chat, model, prompt),
                               .answer_so_far = prompt.answer_so_far};
  if (shape.thinking_budget >= request.generation.max_tokens) shape.thinking_budget.reset();
  if (constrains_calls(chat, model)) shape.tools = tools;
  const auto constraint =
      constrain_to(shape, chat.format ? chat.format->field : "tools", model, meter, request);

  request.parsing.dialect = prompt.dialect;
  request.parsing.starts_in_reasoning = prompt.starts_in_reasoning;
  request.parsing.answer_so_far = prompt.answer_so_far;
  if (tools.empty()) return;
  CallableTools callable = {.signatures = signatures_of(tools)};
  request.other_bytes +=
      bytes_of(chat.tools) + bytes_of(chat.announced_tools);  // no less than those
  if (!shape.tools.empty()) callable.guarantee = guarantee_of(shape, constraint);
  request.parsing.tools = std::make_shared<CallableTools>(std::move(callable));
}

void constrain(const std::optional<OutputFormat>& format, const ServedModel& model,
               const MemoryMeter& meter, ReplyRequest& request) {
  if (format) constrain_to({.format = json_format(format)}, format->field, model, meter, request);
}

}  // namespace shoal::gateway
