#include "coordinator/gateway/api/anthropic/messages_format.h"

#include <nlohmann/json.hpp>

#include "coordinator/gateway/api/apis.h"
#include "coordinator/gateway/api/block_format.h"
#include "coordinator/gateway/api/spelling.h"
#include "engine/base/random_id.h"

namespace shoal::gateway {
namespace {

const char* anthropic_error_type(unsigned status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 413:
      return "request_too_large";
    case 429:
      return "rate_limit_error";
    case 503:
      return "overloaded_error";
    default:
      return status < 500 ? "invalid_request_error" : "api_error";
  }
}

Json error_of(const ApiError& error) {
  return {{"type", "error"},
          {"error", {{"type", anthropic_error_type(error.status)}, {"message", error.message}}}};
}

Json messages_usage(const Usage& usage) {
  return {{"input_tokens", usage.computed_tokens()},
          {"cache_creation_input_tokens", 0},
          {"cache_read_input_tokens", usage.cached_tokens},
          {"output_tokens", usage.generated_tokens}};
}

const char* stop_reason(const ReplyEnd& end) {
  if (end.outcome == Outcome::kLength) {
    return end.filled_context ? "model_context_window_exceeded" : "max_tokens";
  }
  if (end.called_tools) return "tool_use";
  return end.stop_string ? "stop_sequence" : "end_turn";
}

Json stop_fields(const ReplyEnd& end) {
  return {{"stop_reason", stop_reason(end)},
          {"stop_sequence", end.stop_string ? Json(*end.stop_string) : Json()}};
}

class MessagesFormat final : public BlockFormat {
 public:
  explicit MessagesFormat(std::string model_name) : model_name_(std::move(model_name)) {}

  std::string id() const override { return id_; }

  std::string whole_failure(const ApiError& error) override { return anthropic_error_json(error); }

  std::string opening(uint32_t prompt_tokens) override {
    return typed_event("message_start", {{"message", message({.prompt_tokens = prompt_tokens})}});
  }

  std::string keep_alive() override { return typed_event("ping", Json::object()); }

  std::string failure(const ApiError& error) override {
    return typed_event("error", error_of(error));
  }

 private:
  using Kind = Block::Kind;

  std::string block_began(const Block& block, size_t index) override {
    return typed_event("content_block_start",
                       {{"index", index}, {"content_block", content(block)}});
  }

  std::string block_grew(const Block& block, size_t index, std::string_view text) override {
    if (block.kind == Kind::kReasoning) return delta(index, "thinking_delta", "thinking", text);
    if (block.kind == Kind::kText) return delta(index, "text_delta", "text", text);
    return delta(index, "input_json_delta", "partial_json", text);
  }

  std::string block_ended(const Block& block, size_t index) override {
    const std::string stop = typed_event("content_block_stop", {{"index", index}});
    if (block.kind != Kind::kReasoning) return stop;
    return delta(index, "signature_delta", "signature", block.id) + stop;
  }

  std::string closing(const ReplyEnd& end, const Usage& usage) override {
    return typed_event("message_delta",
                       {{"delta", stop_fields(end)}, {"usage", messages_usage(usage)}}) +
           typed_event("message_stop", Json::object());
  }

  std::string body(const ReplyEnd& end, const Usage& usage) override {
    Json result = message(usage);
    for (const Block& block : blocks()) result["content"].push_back(content(block));
    result.update(stop_fields(end));
    return serialize(result);
  }

  static std::string delta(size_t index, const char* type, const char* key, std::string_view text) {
    return typed_event("content_block_delta",
                       {{"index", index}, {"delta", {{"type", type}, {key, text}}}});
  }

  static Json content(const Block& block) {
    if (block.kind == Kind::kText) return {{"type", "text"}, {"text", block.text}};
    if (block.kind == Kind::kReasoning) {
      // The signature proves nothing, but clients do not send back thinking that lacks one.
      return {{"type", "thinking"},
              {"thinking", block.text},
              {"signature", block.text.empty() ? "" : block.id}};
    }
    return {{"type", "tool_use"},
            {"id", "toolu_" + block.id},
            {"name", block.name},
            {"input", input_of(block)}};
  }

  // With broken arguments as none, the client would run the tool with its defaults.
  static Json input_of(const Block& block) {
    try {
      return parse_body(block.text);
    } catch (const ApiError&) {
      if (block.text.empty() || block.cut_short) return Json::object();
      return {{"arguments", block.text}};
    }
  }

  Json message(const Usage& usage) const {
    return {{"id", id_},
            {"type", "message"},
            {"role", "assistant"},
            {"model", model_name_},
            {"content", Json::array()},
            {"stop_reason", nullptr},
            {"stop_sequence", nullptr},
            {"usage", messages_usage(usage)}};
  }

  std::string model_name_;
  std::string id_ = random_id("msg_");
};

}  // namespace

std::string anthropic_error_json(const ApiError& error) { return serialize(error_of(error)); }

std::unique_ptr<ReplyFormat> make_messages_format(std::string model_name) {
  return std::make_unique<MessagesFormat>(std::move(model_name));
}

}  // namespace shoal::gateway
