#include "coordinator/gateway/api/ollama/ollama_format.h"

#include <spdlog/fmt/chrono.h>

#include <algorithm>
#include <utility>

#include "coordinator/gateway/api/apis.h"
#include "coordinator/gateway/api/spelling.h"
#include "engine/base/random_id.h"

namespace shoal::gateway {
namespace {

Json envelope(OllamaRoute route, const std::string& name, const ReplyDelta& delta) {
  Json reply = {{"model", name}, {"created_at", time_text(std::time(nullptr))}};
  const bool is_chat = route == OllamaRoute::kChat;
  if (is_chat) reply["message"]["role"] = "assistant";
  Json& text = is_chat ? reply["message"] : reply;
  text[is_chat ? "content" : "response"] = delta.content;
  if (!delta.reasoning.empty()) text["thinking"] = delta.reasoning;
  reply["done"] = false;
  return reply;
}

class OllamaFormat final : public ReplyFormat {
 public:
  OllamaFormat(OllamaRoute route, const ServedModel& model, std::string name)
      : route_(route), model_(model), name_(std::move(name)) {}

  std::string id() const override { return id_; }

  LazyText whole(const std::vector<ReplyEvent>& sums) override {
    const ReplyEvent& sum = sums.front();
    Json reply = envelope(route_, name_, sum.delta);
    add_calls(sum.delta.calls, reply);
    add_end(sum, reply);
    return spell(reply, sum);
  }
  std::string whole_failure(const ApiError& error) override { return ollama_error_json(error); }

  const char* stream_type() const override { return "application/x-ndjson"; }
  std::string opening(uint32_t /*prompt_tokens*/) override { return ""; }
  std::string keep_alive() override { return serialize(envelope(route_, name_, {})) + '\n'; }
  std::string failure(const ApiError& error) override { return ollama_error_json(error) + '\n'; }

  // Ollama gives a call only whole, and its clients look for none in the last line.
  std::string event(const ReplyEvent& event) override {
    for (const CallDelta& call : event.delta.calls) add_call_delta(calls_, call);
    Json news = envelope(route_, name_, event.delta);
    const bool has_calls = event.end && add_calls(calls_, news);
    const bool has_text = !event.delta.content.empty() || !event.delta.reasoning.empty();
    std::string lines;
    if (has_text || has_calls || !event.samples.empty()) lines = spell(news, event).take() + '\n';
    if (!event.end) return lines;
    Json last = envelope(route_, name_, {});
    add_end(event, last);
    return lines + serialize(last) + '\n';
  }

 private:
  // Returns whether there were any. One that was cut short has no arguments to run it with.
  static bool add_calls(std::span<const CallDelta> calls, Json& reply) {
    size_t count = 0;
    for (const CallDelta& call : calls) {
      if (!Json::accept(call.arguments)) continue;
      const Json function = {{"index", count++},
                             {"name", call.name},
                             {"arguments", parse_object_or_empty(call.arguments)}};
      reply["message"]["tool_calls"].push_back(
          {{"id", random_id("call_")}, {"function", function}});
    }
    return count != 0;
  }

  // Clients divide by the durations, so none is zero.
  void add_end(const ReplyEvent& event, Json& reply) const {
    const Usage& usage = *event.usage;
    const double total = std::chrono::duration<double>(Clock::now() - began_).count();
    const double waited = total - usage.prompt_seconds - usage.generation_seconds;
    const auto duration = [](double seconds) {
      return std::max<int64_t>(nanoseconds_in(seconds), 1);
    };
    reply.update({{"done", true},
                  {"done_reason", outcome_name(event.end->outcome)},
                  {"total_duration", duration(total)},
                  {"load_duration", duration(waited)},
                  {"prompt_eval_count", usage.prompt_tokens},
                  {"prompt_eval_duration", duration(usage.prompt_seconds)},
                  {"eval_count", usage.generated_tokens},
                  {"eval_duration", duration(usage.generation_seconds)}});
  }

  LazyText spell(const Json& reply, const ReplyEvent& event) const {
    return with_logprobs(reply, "logprobs", event.samples, model_.tokenizer);
  }

  OllamaRoute route_;
  const ServedModel& model_;
  std::string name_;
  std::string id_ = random_id("ollama-");
  Clock::time_point began_ = Clock::now();
  std::vector<CallDelta> calls_;  // of a stream so far
};

}  // namespace

std::unique_ptr<ReplyFormat> make_ollama_format(OllamaRoute route, const ServedModel& model,
                                                std::string name) {
  return std::make_unique<OllamaFormat>(route, model, std::move(name));
}

std::string ollama_mere_answer(OllamaRoute route, const std::string& name, const char* reason) {
  Json reply = envelope(route, name, {});
  reply.update({{"done", true}, {"done_reason", reason}});
  return serialize(reply) + '\n';
}

std::string ollama_error_json(const ApiError& error) {
  return serialize({{"error", error.message}});
}

std::string time_text(std::time_t time) { return fmt::format("{:%FT%T}Z", fmt::gmtime(time)); }

}  // namespace shoal::gateway
