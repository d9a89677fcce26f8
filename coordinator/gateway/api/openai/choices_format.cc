#include "coordinator/gateway/api/openai/choices_format.h"

#include <algorithm>
#include <cmath>
#include <ctime>
#include <functional>
#include <nlohmann/json.hpp>

#include "coordinator/gateway/api/spelling.h"
#include "engine/base/error.h"
#include "engine/base/random_id.h"

namespace shoal::gateway {
namespace {

Json choices_usage(const Usage& usage) {
  return {{"prompt_tokens", usage.prompt_tokens},
          {"completion_tokens", usage.generated_tokens},
          {"total_tokens", usage.prompt_tokens + usage.generated_tokens},
          {"prompt_tokens_details", {{"cached_tokens", usage.cached_tokens}}},
          {"completion_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens}}}};
}

const char* finish_reason(const ReplyEnd& end) {
  return end.outcome == Outcome::kStop && end.called_tools ? "tool_calls"
                                                           : outcome_name(end.outcome);
}

// What the two APIs share: the envelope, and the order of a stream's chunks.
class ChoicesFormat : public ReplyFormat {
 public:
  struct Names {
    const char* id_prefix;
    const char* whole_object;
    const char* chunk_object;
  };

  ChoicesFormat(Names names, const ServedModel& model, ChoicesOptions options)
      : names_(names), model_(model), options_(options), id_(random_id(names.id_prefix)) {}

  std::string id() const override { return id_; }

  LazyText whole(const std::vector<ReplyEvent>& sums) override {
    Json reply = envelope(names_.whole_object);
    reply["usage"] = choices_usage(*sums.back().usage);
    reply["timings"] = timings_of(*sums.back().usage);
    LazyText text(open_at(reply, "choices") + "[");
    for (const ReplyEvent& sum : sums) {
      text.add_each(
          1, [this, &sum](size_t) { return open_at(choice(whole_text(sum), sum), "logprobs"); });
      add_logprobs(sum, text);
      text.add(&sum == &sums.back() ? "}]}" : "},");
    }
    return text;
  }

  std::string opening(uint32_t /*prompt_tokens*/) override {
    std::string events;
    for (uint32_t index = 0; index < options_.choices; ++index) {
      const Json text = opening_text(index);
      if (!text.is_null()) events += spell(chunk(text, {.choice = index}));
    }
    return events;
  }

  // Not a comment, because some clients time out unless they see an event.
  std::string keep_alive() override { return spell(chunk(chunk_text({}), {})); }

  std::string event(const ReplyEvent& event) override {
    std::string events;
    if (!event.delta.empty() || !event.samples.empty()) {
      events = spell(chunk(chunk_text(event), {.choice = event.choice, .samples = event.samples}));
    }
    if (!event.end) return events;

    const ReplyEvent finish = {.choice = event.choice, .end = event.end};
    Json last = chunk(chunk_text(finish), finish);
    if (!event.usage) return events + spell(last);
    if (options_.include_usage) {
      events += spell(last);
      last["choices"].clear();
      last["usage"] = choices_usage(*event.usage);
    }
    last["timings"] = timings_of(*event.usage);
    return events + spell(last) + data_event("[DONE]");
  }

  std::string failure(const ApiError& error) override { return data_event(error.json()); }

 protected:
  // The fields of a choice that hold its text. Null if a stream needs no opening.
  virtual Json whole_text(const ReplyEvent& sum) = 0;
  virtual Json opening_text(uint32_t choice) const = 0;
  virtual Json chunk_text(const ReplyEvent& event) = 0;

  // One of the arrays in a choice's `logprobs`, each of which has an item for every token.
  struct Column {
    const char* name;
    std::function<Json(const Sample&)> item;
  };

  virtual std::vector<Column> columns(uint32_t /*choice*/) {
    return {{"content",
             [this](const Sample& sample) { return logprob_entry(sample, model_.tokenizer); }}};
  }

  const ServedModel& model() const { return model_; }

 private:
  static std::string spell(const Json& chunk) { return data_event(serialize(chunk)); }

  Json envelope(const char* object) const {
    return {{"id", id_}, {"object", object}, {"created", created_}, {"model", model_.name}};
  }

  Json chunk(Json text, const ReplyEvent& event) {
    Json result = envelope(names_.chunk_object);
    Json& only = result["choices"].emplace_back(choice(std::move(text), event));
    only["logprobs"] = logprobs(event);
    if (options_.include_usage) result["usage"] = nullptr;
    return result;
  }

  static Json choice(Json text, const ReplyEvent& event) {
    text["index"] = event.choice;
    text["finish_reason"] = event.end ? Json(finish_reason(*event.end)) : Json();
    return text;
  }

  Json logprobs(const ReplyEvent& event) {
    Json arrays;
    for (const Sample& sample : event.samples) {
      for (const Column& column : columns(event.choice))
        arrays[column.name].push_back(column.item(sample));
    }
    return arrays;
  }

  // The same, for a whole choice.
  void add_logprobs(const ReplyEvent& sum, LazyText& text) {
    if (sum.samples.empty()) return text.add("null");
    char lead = '{';
    for (const Column& column : columns(sum.choice)) {
      text.add(concat(std::exchange(lead, ','), '"', column.name, "\":"));
      text.add_array(sum.samples.size(),
                     [&sum, column](size_t index) { return column.item(sum.samples[index]); });
    }
    text.add("}");
  }

  Names names_;
  const ServedModel& model_;
  ChoicesOptions options_;
  std::string id_;
  std::time_t created_ = std::time(nullptr);
};

class ChatFormat final : public ChoicesFormat {
 public:
  ChatFormat(const ServedModel& model, ChoicesOptions options, ReasoningPlace place)
      : ChoicesFormat({"chatcmpl-", "chat.completion", "chat.completion.chunk"}, model, options),
        place_(place),
        tag_open_(options.choices) {}

 private:
  Json whole_text(const ReplyEvent& sum) override {
    Json message = {{"role", "assistant"},
                    {"content", sum.delta.calls.empty() ? Json("") : Json()}};
    message.update(fields_of(sum));
    if (!sum.delta.calls.empty()) {
      for (Json& call : message["tool_calls"]) call.erase("index");
    }
    return {{"message", std::move(message)}};
  }

  Json opening_text(uint32_t /*choice*/) const override {
    return {{"delta", {{"role", "assistant"}, {"content", ""}}}};
  }

  Json chunk_text(const ReplyEvent& event) override { return {{"delta", fields_of(event)}}; }

  Json fields_of(const ReplyEvent& event) {
    const ReplyDelta& delta = event.delta;
    const auto goes_in = [this](ReasoningPlace place) {
      return place_ == place || place_ == ReasoningPlace::kBoth;
    };
    Json fields = Json::object();
    if (!delta.reasoning.empty() && goes_in(ReasoningPlace::kOwnField)) {
      fields["reasoning_content"] = delta.reasoning;
    }
    std::string content = goes_in(ReasoningPlace::kContent) ? tagged_reasoning(event) : "";
    content += delta.content;
    if (!content.empty()) fields["content"] = std::move(content);
    for (const CallDelta& call : delta.calls) fields["tool_calls"].push_back(call_of(call));
    return fields;
  }

  std::string tagged_reasoning(const ReplyEvent& event) {
    const ReplyDelta& delta = event.delta;
    auto is_open = tag_open_[event.choice];
    std::string text = delta.reasoning;
    if (!text.empty() && !is_open) {
      text = concat(kThinkTags.open, "\n", text);
      is_open = true;
    }
    if (is_open && (!delta.content.empty() || !delta.calls.empty() || event.end)) {
      text += concat(kThinkTags.close, "\n\n");
      is_open = false;
    }
    return text;
  }

  static Json call_of(const CallDelta& delta) {
    Json call = {{"index", delta.index}};
    if (!delta.name.empty()) {
      call["id"] = random_id("call_");
      call["type"] = "function";
      call["function"]["name"] = delta.name;
    }
    call["function"]["arguments"] = delta.arguments;
    return call;
  }

  ReasoningPlace place_;
  std::vector<bool> tag_open_;  // of each choice: its content has a <think> and no end to it yet
};

class CompletionFormat final : public ChoicesFormat {
 public:
  CompletionFormat(const ServedModel& model, ChoicesOptions options,
                   std::vector<std::string> echoes)
      : ChoicesFormat({"cmpl-", "text_completion", "text_completion"}, model, options),
        echoes_(std::move(echoes)),
        characters_(options.choices) {}

 private:
  const std::string& echo_of(uint32_t choice) const {
    return echoes_[choice / (characters_.size() / echoes_.size())];
  }

  Json whole_text(const ReplyEvent& sum) override {
    return {{"text", echo_of(sum.choice) + sum.delta.content}};
  }
  Json opening_text(uint32_t choice) const override {
    return echo_of(choice).empty() ? Json() : Json{{"text", echo_of(choice)}};
  }
  Json chunk_text(const ReplyEvent& event) override { return {{"text", event.delta.content}}; }

  // OpenAI's parallel arrays, beside the chat form that llama-server uses here.
  std::vector<Column> columns(uint32_t choice) override {
    std::vector<Column> all = ChoicesFormat::columns(choice);
    all.insert(all.end(),
               {{"tokens", [this](const Sample& sample) { return text_of(sample.token); }},
                {"token_logprobs", [](const Sample& sample) { return sample.logprob; }},
                {"top_logprobs", [this](const Sample& sample) { return alternatives(sample); }},
                {"text_offset",
                 [this, choice](const Sample& sample) { return pass(sample.token, choice); }}});
    return all;
  }

  std::string text_of(Token token) const { return utf8::repair(model().tokenizer.bytes(token)); }

  Json alternatives(const Sample& sample) const {
    if (std::isnan(sample.logprob)) return nullptr;  // nothing predicts a prompt's first token
    Json top = Json::object();
    for (const TokenLogprob& other : sample.top) top.emplace(text_of(other.token), other.logprob);
    return top;
  }

  // Returns the character at which the choice's next token begins, and moves past it.
  size_t pass(Token token, uint32_t choice) {
    const size_t offset = characters_[choice];
    const std::string_view bytes = model().tokenizer.bytes(token);
    // The text has no BOS that the client did not write.
    if (offset == 0 && token == model().tokenizer.bos() && !echo_of(choice).starts_with(bytes))
      return 0;
    characters_[choice] += std::ranges::count_if(bytes, starts_character);
    return offset;
  }

  static bool starts_character(char byte) { return (byte & 0xc0) != 0x80; }

  std::vector<std::string> echoes_;  // by prompt
  std::vector<size_t> characters_;   // in each choice's tokens so far
};

}  // namespace

std::unique_ptr<ReplyFormat> make_chat_format(const ServedModel& model, ChoicesOptions options,
                                              ReasoningPlace place) {
  return std::make_unique<ChatFormat>(model, options, place);
}

std::unique_ptr<ReplyFormat> make_completion_format(const ServedModel& model,
                                                    ChoicesOptions options,
                                                    std::vector<std::string> echoes) {
  return std::make_unique<CompletionFormat>(model, options, std::move(echoes));
}

}  // namespace shoal::gateway
