#include "coordinator/gateway/openai_format.h"

#include <algorithm>
#include <ctime>
#include <iomanip>
#include <nlohmann/json.hpp>

#include "coordinator/gateway/json.h"
#include "coordinator/gateway/sampling_fields.h"
#include "engine/base/error.h"

namespace shoal::gateway {
namespace {

std::string server_sent_event(std::string_view data) { return concat("data: ", data, "\n\n"); }

Json usage_of(const Usage& usage) {
  return {{"prompt_tokens", usage.prompt_tokens},
          {"completion_tokens", usage.generated_tokens},
          {"total_tokens", usage.prompt_tokens + usage.generated_tokens},
          {"prompt_tokens_details", {{"cached_tokens", 0}}}};
}

Json timings_of(const Usage& usage) {
  const auto ratio = [](double amount, double per) { return per > 0 ? amount / per : 0; };
  return {{"cache_n", 0},
          {"prompt_n", usage.prompt_tokens},
          {"prompt_ms", 1000 * usage.prompt_seconds},
          {"prompt_per_token_ms", ratio(1000 * usage.prompt_seconds, usage.prompt_tokens)},
          {"prompt_per_second", ratio(usage.prompt_tokens, usage.prompt_seconds)},
          {"predicted_n", usage.generated_tokens},
          {"predicted_ms", 1000 * usage.generation_seconds},
          {"predicted_per_token_ms", ratio(1000 * usage.generation_seconds, usage.decode_steps())},
          {"predicted_per_second", ratio(usage.decode_steps(), usage.generation_seconds)}};
}

// What the two APIs share: the envelope, and the order of a stream's chunks.
class OpenAiFormat : public ReplyFormat {
 public:
  struct Names {
    const char* id_prefix;
    const char* whole_object;
    const char* chunk_object;
  };

  OpenAiFormat(Names names, const ServedModel& model, bool include_usage)
      : names_(names),
        model_(model),
        include_usage_(include_usage),
        id_(concat(names.id_prefix, std::hex, std::setfill('0'), std::setw(16), random_bits())) {}

  std::string id() const override { return id_; }

  std::string whole(const ReplyEvent& sum) override {
    Json reply = envelope(names_.whole_object);
    reply["choices"].push_back(choice(whole_text(sum.delta), sum.samples, sum.end));
    reply["usage"] = usage_of(sum.end->usage);
    reply["timings"] = timings_of(sum.end->usage);
    return serialize(reply);
  }

  // Not a comment, because some clients time out unless they see an event.
  std::string keep_alive() override { return spell(chunk(chunk_text({}))); }

  std::string event(const ReplyEvent& event) override {
    std::string events;
    if (!event.delta.empty() || !event.samples.empty()) {
      events = spell(chunk(chunk_text(event.delta), event.samples));
    }
    if (!event.end) return events;

    Json last = chunk(chunk_text({}), {}, event.end);
    if (include_usage_) {
      events += spell(last);
      last["choices"].clear();
      last["usage"] = usage_of(event.end->usage);
    }
    last["timings"] = timings_of(event.end->usage);
    return events + spell(last) + server_sent_event("[DONE]");
  }

  std::string failure(const ApiError& error) override { return server_sent_event(error.json()); }

 protected:
  // The fields of a choice that hold its text.
  virtual Json whole_text(const ReplyDelta& sum) const = 0;
  virtual Json chunk_text(const ReplyDelta& delta) const = 0;

  virtual Json logprobs(const std::vector<Sample>& samples) {
    Json content = Json::array();
    for (const Sample& sample : samples) {
      Json top = Json::array();
      for (const TokenLogprob& other : sample.top) top.push_back(token_entry(other));
      content.push_back(token_entry({sample.token, sample.logprob}));
      content.back()["top_logprobs"] = std::move(top);
    }
    return {{"content", std::move(content)}};
  }

  static std::string spell(const Json& chunk) { return server_sent_event(serialize(chunk)); }

  Json chunk(Json text, const std::vector<Sample>& samples = {},
             const std::optional<ReplyEnd>& end = {}) {
    Json result = envelope(names_.chunk_object);
    result["choices"].push_back(choice(std::move(text), samples, end));
    if (include_usage_) result["usage"] = nullptr;
    return result;
  }

  std::string_view token_bytes(Token token) const { return model_.tokenizer.bytes(token); }
  std::string token_text(Token token) const { return utf8::repair(token_bytes(token)); }

 private:
  Json envelope(const char* object) const {
    return {{"id", id_}, {"object", object}, {"created", created_}, {"model", model_.name}};
  }

  Json choice(Json text, const std::vector<Sample>& samples, const std::optional<ReplyEnd>& end) {
    text["index"] = 0;
    text["finish_reason"] = end ? Json(outcome_name(end->outcome)) : Json();
    text["logprobs"] = samples.empty() ? Json() : logprobs(samples);
    return text;
  }

  Json token_entry(TokenLogprob entry) const {
    const std::string_view bytes = token_bytes(entry.token);
    return {{"id", entry.token},
            {"token", token_text(entry.token)},
            {"logprob", entry.logprob},
            {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
  }

  Names names_;
  const ServedModel& model_;
  bool include_usage_;
  std::string id_;
  std::time_t created_ = std::time(nullptr);
};

class ChatFormat final : public OpenAiFormat {
 public:
  ChatFormat(const ServedModel& model, bool include_usage)
      : OpenAiFormat({"chatcmpl-", "chat.completion", "chat.completion.chunk"}, model,
                     include_usage) {}

  std::string opening() override {
    return spell(chunk({{"delta", {{"role", "assistant"}, {"content", ""}}}}));
  }

 private:
  Json whole_text(const ReplyDelta& sum) const override {
    Json message = {{"role", "assistant"}, {"content", sum.content}};
    if (!sum.reasoning.empty()) message["reasoning_content"] = sum.reasoning;
    return {{"message", std::move(message)}};
  }

  Json chunk_text(const ReplyDelta& delta) const override {
    Json fields = Json::object();
    if (!delta.reasoning.empty()) fields["reasoning_content"] = delta.reasoning;
    if (!delta.content.empty()) fields["content"] = delta.content;
    return {{"delta", std::move(fields)}};
  }
};

class CompletionFormat final : public OpenAiFormat {
 public:
  CompletionFormat(const ServedModel& model, bool include_usage)
      : OpenAiFormat({"cmpl-", "text_completion", "text_completion"}, model, include_usage) {}

  std::string opening() override { return ""; }

 private:
  Json whole_text(const ReplyDelta& sum) const override { return chunk_text(sum); }
  Json chunk_text(const ReplyDelta& delta) const override { return {{"text", delta.content}}; }

  // OpenAI's parallel arrays, beside the chat form that llama-server uses here.
  Json logprobs(const std::vector<Sample>& samples) override {
    Json result = OpenAiFormat::logprobs(samples);
    for (const Sample& sample : samples) {
      Json top = Json::object();
      for (const TokenLogprob& other : sample.top) {
        top.emplace(token_text(other.token), other.logprob);
      }
      result["tokens"].push_back(token_text(sample.token));
      result["token_logprobs"].push_back(sample.logprob);
      result["top_logprobs"].push_back(std::move(top));
      result["text_offset"].push_back(characters_);
      characters_ += std::ranges::count_if(token_bytes(sample.token), starts_character);
    }
    return result;
  }

  static bool starts_character(char byte) { return (byte & 0xc0) != 0x80; }

  size_t characters_ = 0;  // in the tokens so far
};

}  // namespace

std::unique_ptr<ReplyFormat> make_openai_format(OpenAiApi api, const ServedModel& model,
                                                bool include_usage) {
  if (api == OpenAiApi::kChat) return std::make_unique<ChatFormat>(model, include_usage);
  return std::make_unique<CompletionFormat>(model, include_usage);
}

}  // namespace shoal::gateway
