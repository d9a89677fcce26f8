#include "coordinator/text/chat/harmony_turns.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include "coordinator/text/chat/messages.h"
#include "coordinator/text/dialects/harmony.h"
#include "coordinator/text/jinja/strings.h"
#include "engine/base/error.h"

namespace shoal::harmony {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::Value;

// No client can forge it, for 0xfe is not UTF-8.
constexpr std::string_view kDisguisedChannel = "<|\xfe|>";
// Stands for the thinking of a turn that has none, so that its empty message can be found.
constexpr std::string_view kNoThought = "<|\xfe\xfe|>";

MarkedText with_client_text_replaced(const MarkedText& text, std::string_view old,
                                     std::string_view replacement) {
  jinja::Budget unlimited(SIZE_MAX);  // it is linear in the request
  return jinja::replace(text, old, {std::string(replacement), Origin::kClient}, SIZE_MAX,
                        unlimited);
}

MarkedText disguised(const Value& text) {
  if (!text.is_string()) return {};
  return with_client_text_replaced(text.text(), kChannel, kDisguisedChannel);
}

Value printable_turn(const Value& message, bool prints_calls) {
  const Value reasoning = message.dict().get("reasoning_content");
  MarkedText thinking = disguised(reasoning.truthy() ? reasoning : message.dict().get("thinking"));
  MarkedText content = disguised(content_of(message));
  // Beside a call the template takes thinking or content, and prints either as analysis. The model
  // said the content in a message of its own, so the thinking carries that message along.
  if (prints_calls && !calls_of(message).empty() && !content.empty()) {
    if (thinking.empty()) thinking.append(kNoThought);
    thinking.append(concat(kEnd, kStart, kAssistant, kChannel, kCommentary, kMessage));
    thinking.append(std::exchange(content, {}));
  }
  const Value turn = with_field(message, "content", std::move(content));
  // A client's `thinking` that is no string would stop the template.
  const bool has_none = thinking.empty() && !message.dict().get("thinking").truthy();
  return has_none ? turn : with_field(turn, "thinking", std::move(thinking));
}

// Undefined unless `reference` is a path of keys from the root, such as "#/$defs/Name".
Value referred_to(const Value& root, std::string_view reference) {
  if (!reference.starts_with("#/")) return {};
  jinja::Budget unlimited(SIZE_MAX);  // it is linear in the request
  Value target = root;
  for (const std::string_view key : jinja::split(reference.substr(2), "/", SIZE_MAX, unlimited)) {
    target = target.is_dict() ? target.dict().get(key) : Value();
  }
  return target;
}

// Rewrites schemas in the words that the template knows, for it shows all else as `any`.
class SchemaRewriter {
 public:
  Value rewrite_root(const Value& root) {
    root_ = root;
    return rewrite(root, 0);
  }

 private:
  // References can multiply a schema, so all of a request's share one allowance.
  static constexpr size_t kMostInlinedBytes = size_t{1} << 20;
  static constexpr uint32_t kMostInlinedDepth = 24;

  Value rewrite(const Value& schema, uint32_t depth) {
    if (!schema.is_dict()) return schema;
    if (const Value target = take_target(schema, depth); target.is_dict()) {
      return inlined(schema, target, depth);
    }
    // The template prefers oneOf to a type, which says more.
    const bool is_union =
        !schema.dict().get("type").truthy() && !schema.dict().get("oneOf").truthy();
    Dict result;
    for (const auto& [key, value] : schema.dict()) {
      if (key.str() == "required" && !value.is_list()) continue;
      const Value name = is_union && key.str() == "anyOf" ? Value::of_text("oneOf") : key;
      result.set(name, rewrite_member(name.str(), value, depth + 1));
    }
    return result;
  }

  Value rewrite_member(std::string_view keyword, const Value& value, uint32_t depth) {
    if (keyword == "items") return rewrite(value, depth);
    // The template has no word for null, but prints a list of types as it is.
    if (keyword == "type" && value.is_string() && value.str() == "null") {
      return List(std::vector{value});
    }
    if (keyword == "oneOf" && value.is_list()) {
      List options;
      for (const Value& option : value.list()) options.push_back(rewrite(option, depth + 1));
      return options;
    }
    if (keyword != "properties" || !value.is_dict()) return value;
    Dict properties;
    for (const auto& [name, each] : value.dict()) properties.set(name, rewrite(each, depth + 1));
    return properties;
  }

  // Undefined if the schema refers to nothing, to what it is a part of, or to too much.
  Value take_target(const Value& schema, uint32_t depth) {
    const Value reference = schema.dict().get("$ref");
    if (!reference.is_string()) return {};
    Value target = referred_to(root_, reference.str());
    if (!target.is_dict() || std::ranges::count(open_, &target.dict()) != 0) return {};
    const jinja::Extent extent = target.extent();
    if (extent.bytes > bytes_left_ || depth + extent.depth > kMostInlinedDepth) return {};
    bytes_left_ -= extent.bytes;
    return target;
  }

  Value inlined(const Value& schema, const Value& target, uint32_t depth) {
    Dict merged = target.dict();
    for (const auto& [key, value] : schema.dict()) {
      if (key.str() != "$ref") merged.set(key, value);
    }
    open_.push_back(&target.dict());
    Value result = rewrite(std::move(merged), depth + 1);
    open_.pop_back();
    return result;
  }

  Value root_;
  std::vector<const Dict*> open_;  // the targets that are being inlined
  size_t bytes_left_ = kMostInlinedBytes;
};

Value printable_parameter(const Value& schema) {
  if (!schema.is_dict()) return schema;
  const Value fallback = schema.dict().get("default");
  const bool has_choices =
      schema.dict().get("enum").truthy() || schema.dict().get("oneOf").truthy();
  if (!has_choices || fallback.is_undefined() || fallback.is_string()) return schema;
  MarkedText json;
  append_json(fallback, json);
  return with_field(schema, "default", std::move(json));
}

Value printable_function(Value function, SchemaRewriter& rewriter) {
  if (function.dict().get("description").is_absent()) {
    function = with_field(function, "description", MarkedText());
  }
  const Value schema = rewriter.rewrite_root(function.dict().get("parameters"));
  const Value given = schema.is_dict() ? schema.dict().get("properties") : Value();
  if (!given.is_dict()) return function;
  Dict properties;
  for (const auto& [name, parameter] : given.dict()) {
    properties.set(name, printable_parameter(parameter));
  }
  return with_field(function, "parameters",
                    with_field(schema, "properties", std::move(properties)));
}

}  // namespace

std::vector<Value> with_printable_turns(std::vector<Value> messages, bool prints_calls) {
  for (Value& message : messages) {
    if (has_role(message, "assistant")) message = printable_turn(message, prints_calls);
  }
  return messages;
}

MarkedText undisguised(const MarkedText& rendered) {
  const std::string empty_analysis =
      concat(kChannel, kAnalysis, kMessage, kNoThought, kEnd, kStart, kAssistant);
  MarkedText text = with_client_text_replaced(rendered, empty_analysis, "");
  text = with_client_text_replaced(text, kNoThought, "");  // if it was framed otherwise
  return with_client_text_replaced(text, kDisguisedChannel, kChannel);
}

Value with_printable_tools(const Value& tools) {
  SchemaRewriter rewriter;
  List printable;
  for (const Value& tool : tools.list()) {
    const Value function = tool.dict().get("function");
    printable.push_back(function.is_dict()
                            ? with_field(tool, "function", printable_function(function, rewriter))
                            : tool);
  }
  return printable;
}

}  // namespace shoal::harmony
