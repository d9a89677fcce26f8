#include "coordinator/gateway/api/openai/responses_format.h"

#include <ctime>
#include <nlohmann/json.hpp>

#include "coordinator/gateway/api/block_format.h"
#include "coordinator/gateway/api/spelling.h"
#include "engine/base/random_id.h"

namespace shoal::gateway {
namespace {

Json responses_usage(const Usage& usage) {
  return {
      {"input_tokens", usage.prompt_tokens},
      {"input_tokens_details", {{"cached_tokens", usage.cached_tokens}, {"cache_write_tokens", 0}}},
      {"output_tokens", usage.generated_tokens},
      {"output_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens}}},
      {"total_tokens", usage.prompt_tokens + usage.generated_tokens}};
}

// The one string among the arguments, whatever the model has named it.
std::string custom_input(const std::string& arguments) {
  const Json parsed = parse_object_or_empty(arguments);
  const bool is_one_string = parsed.size() == 1 && parsed.front().is_string();
  return is_one_string ? parsed.front().get<std::string>() : arguments;
}

class ResponsesFormat final : public BlockFormat {
 public:
  ResponsesFormat(Json settings, ClientTools tools)
      : settings_(std::move(settings)), tools_(std::move(tools)) {}

  std::string id() const override { return id_; }

  std::string opening(uint32_t /*prompt_tokens*/) override {
    const Json fields = {{"response", response("in_progress")}};
    const std::string created = emit("created", fields);
    return created + emit("in_progress", fields);
  }

  std::string keep_alive() override { return typed_event("keepalive", Json::object()); }

  std::string failure(const ApiError& error) override {
    Json failed = response("failed");
    failed["error"] = {{"code", error.status < 500 ? error.code : "server_error"},
                       {"message", error.message}};
    return emit("failed", {{"response", std::move(failed)}});
  }

 private:
  using Kind = Block::Kind;

  std::string block_began(const Block& block, size_t index) override {
    std::string events =
        emit("output_item.added", {{"output_index", index}, {"item", item(block, false)}});
    if (block.kind == Kind::kCall) return events;
    return events + emit_about(block, index, "content_part.added", "part", part(block));
  }

  // A custom tool's input, or a search, is known only once its arguments are whole.
  std::string block_grew(const Block& block, size_t index, std::string_view text) override {
    if (is_custom(block) || is_search(block)) return "";
    return emit_about(block, index, topic(block) + ".delta", "delta", text);
  }

  std::string block_ended(const Block& block, size_t index) override {
    const std::string done = topic(block) + ".done";
    std::string events;
    if (is_custom(block)) {
      const std::string input = custom_input(block.text);
      events += emit_about(block, index, topic(block) + ".delta", "delta", input);
      events += emit_about(block, index, done, "input", input);
    } else if (block.kind == Kind::kCall) {
      if (!is_search(block)) events += emit_about(block, index, done, "arguments", block.text);
    } else {
      events += emit_about(block, index, done, "text", block.text);
      events += emit_about(block, index, "content_part.done", "part", part(block));
    }
    return events +
           emit("output_item.done", {{"output_index", index}, {"item", item(block, true)}});
  }

  std::string closing(const ReplyEnd& end, const Usage& usage) override {
    return emit(status_of(end), {{"response", ended_response(end, usage)}});
  }

  std::string body(const ReplyEnd& end, const Usage& usage) override {
    return serialize(ended_response(end, usage));
  }

  static const char* status_of(const ReplyEnd& end) {
    return end.outcome == Outcome::kLength ? "incomplete" : "completed";
  }

  Json response(const char* status) const {
    Json result = {{"id", id_},        {"object", "response"},          {"created_at", created_},
                   {"status", status}, {"output", Json::array()},       {"error", nullptr},
                   {"usage", nullptr}, {"incomplete_details", nullptr}, {"store", false}};
    result.update(settings_);
    return result;
  }

  Json ended_response(const ReplyEnd& end, const Usage& usage) const {
    Json result = response(status_of(end));
    for (const Block& block : blocks()) result["output"].push_back(item(block, true));
    if (end.outcome == Outcome::kLength)
      result["incomplete_details"]["reason"] = "max_output_tokens";
    result["usage"] = responses_usage(usage);
    result["timings"] = timings_of(usage);
    return result;
  }

  ClientTool tool_of(const Block& block) const {
    const auto found = tools_.find(block.name);
    return found == tools_.end() ? ClientTool{.name = block.name} : found->second;
  }

  bool is_custom(const Block& block) const {
    return block.kind == Kind::kCall && tool_of(block).kind == ClientTool::Kind::kCustom;
  }

  bool is_search(const Block& block) const {
    return block.kind == Kind::kCall && tool_of(block).kind == ClientTool::Kind::kSearch;
  }

  // What the events about a block's text are named for.
  std::string topic(const Block& block) const {
    if (block.kind == Kind::kReasoning) return "reasoning_text";
    if (block.kind == Kind::kText) return "output_text";
    return is_custom(block) ? "custom_tool_call_input" : "function_call_arguments";
  }

  std::string item_id(const Block& block) const {
    if (block.kind == Kind::kCall) return (is_custom(block) ? "ctc_" : "fc_") + block.id;
    return (block.kind == Kind::kText ? "msg_" : "rs_") + block.id;
  }

  Json part(const Block& block) const {
    Json result = {{"type", topic(block)}, {"text", block.text}};
    if (block.kind == Kind::kText) result["annotations"] = Json::array();
    return result;
  }

  Json item(const Block& block, bool ended) const {
    const char* last_status = block.cut_short ? "incomplete" : "completed";
    Json result = {{"id", item_id(block)}, {"status", ended ? last_status : "in_progress"}};
    if (block.kind == Kind::kCall) {
      result.update(call_fields(block));
      return result;
    }
    if (block.kind == Kind::kText) {
      result["type"] = "message";
      result["role"] = "assistant";
    } else {
      result["type"] = "reasoning";
      result["summary"] = Json::array();
    }
    result["content"] = Json::array();
    if (ended) result["content"].push_back(part(block));
    return result;
  }

  Json call_fields(const Block& block) const {
    Json call = {{"type", "function_call"}, {"call_id", "call_" + block.id}};
    if (is_search(block)) {
      call.update({{"type", "tool_search_call"},
                   {"execution", "client"},
                   {"arguments", parse_object_or_empty(block.text)}});
      return call;
    }
    const ClientTool tool = tool_of(block);
    call["name"] = tool.name;
    if (!tool.space.empty()) call["namespace"] = tool.space;
    if (is_custom(block)) {
      call.update({{"type", "custom_tool_call"}, {"input", custom_input(block.text)}});
    } else {
      call["arguments"] = block.text;
    }
    return call;
  }

  std::string emit_about(const Block& block, size_t index, const std::string& type, const char* key,
                         Json value) {
    Json fields = {{"item_id", item_id(block)}, {"output_index", index}};
    if (block.kind != Kind::kCall) fields["content_index"] = 0;
    if (type.starts_with("output_text")) fields["logprobs"] = Json::array();
    fields[key] = std::move(value);
    return emit(type, std::move(fields));
  }

  std::string emit(const std::string& type, Json fields) {
    fields["sequence_number"] = sequence_++;
    return typed_event("response." + type, fields);
  }

  Json settings_;
  ClientTools tools_;
  std::string id_ = random_id("resp_");
  std::time_t created_ = std::time(nullptr);
  uint64_t sequence_ = 0;
};

}  // namespace

std::unique_ptr<ReplyFormat> make_responses_format(Json settings, ClientTools tools) {
  return std::make_unique<ResponsesFormat>(std::move(settings), std::move(tools));
}

}  // namespace shoal::gateway
