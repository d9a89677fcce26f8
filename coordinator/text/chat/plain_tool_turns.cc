#include "coordinator/text/chat/plain_tool_turns.h"

#include "coordinator/text/chat/messages.h"
#include "coordinator/text/dialects/dialect.h"
#include "coordinator/text/jinja/printing.h"
#include "engine/base/error.h"

namespace shoal {
namespace {

using jinja::Value;

void append_json(const Value& value, MarkedText& text) {
  const jinja::JsonStyle style = {.item_separator = {", ", Origin::kTemplate},
                                  .key_separator = {": ", Origin::kTemplate}};
  jinja::Budget unlimited(SIZE_MAX);  // the value came as JSON, so this is linear in the request
  text.append(jinja::to_json(value, style, unlimited));
}

Value with_tools_described(MarkedText system, const Value& tools) {
  if (!system.empty()) system.append("\n\n");
  system.append("You can use these tools:\n");
  for (const Value& tool : tools.list()) {
    const Value function = tool.dict().get("function");
    append_json(function.is_dict() ? function : tool, system);
    system.append("\n");
  }
  system.append(
      concat("\nTo use one, write:\n", kQwenJson.call.open,
             "\n{\"name\": \"the tool's name\", \"arguments\": {...}}\n", kQwenJson.call.close,
             "\nIts result comes back in the next turn. Answer the user from that result."));
  return make_message("system", std::move(system));
}

// The calls are taken out, or a template that knows them would show them twice.
Value with_calls_written(const Value& message) {
  if (calls_of(message).empty()) return message;
  MarkedText text = content_of(message).text();
  for (const Value& call : calls_of(message)) {
    const Value function = call.dict().get("function");
    text.append(concat(text.empty() ? "" : "\n", kQwenJson.call.open, "\n{\"name\": "));
    append_json(function.dict().get("name"), text);
    text.append(", \"arguments\": ");
    append_json(function.dict().get("arguments"), text);
    text.append(concat("}\n", kQwenJson.call.close));
  }
  jinja::Dict written;
  for (const auto& [key, value] : message.dict()) {
    if (key.str() != "tool_calls") written.set(key, value);
  }
  written.set("content", std::move(text));
  return written;
}

}  // namespace

std::vector<Value> with_plain_tool_turns(const std::vector<Value>& messages, const Value& tools) {
  std::vector<Value> turns;
  auto next = messages.begin();
  if (tools.is_list()) {
    const bool has_system = has_role(*next, "system");
    turns.push_back(
        with_tools_described(has_system ? content_of(*next++).text() : MarkedText(), tools));
  }
  while (next != messages.end()) {
    if (!has_role(*next, "tool")) {
      turns.push_back(with_calls_written(*next++));
      continue;
    }
    // Without the last sentence, small models repeat the call. Given tags, they copy those.
    MarkedText results;
    for (; next != messages.end() && has_role(*next, "tool"); ++next) {
      results.append("The tool returned:\n");
      results.append(content_of(*next).text());
      results.append("\n\n");
    }
    results.append("Use that to answer in plain words.");
    turns.push_back(make_message("user", std::move(results)));
  }
  return turns;
}

}  // namespace shoal
