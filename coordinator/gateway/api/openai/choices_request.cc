// OpenAI's Chat Completions and Completions requests, with llama-server's additions.
#include "coordinator/gateway/api/openai/choices_request.h"

#include <algorithm>
#include <iterator>

#include "coordinator/gateway/api/apis.h"
#include "coordinator/gateway/api/chat_fields.h"
#include "coordinator/gateway/api/common_fields.h"
#include "coordinator/gateway/api/content.h"
#include "coordinator/gateway/api/openai/choices_format.h"
#include "coordinator/gateway/api/text_prompts.h"
#include "engine/base/error.h"

namespace shoal::gateway {
namespace {

constexpr int64_t kMaxChoices = 32;
constexpr size_t kMaxChoicesOfBatch = 2048;

// All but the prompt, which is the slow part and so is read last.
ReplyRequest read_choices(const Fields& fields, const ServedModel& model,
                          const MemoryMeter& meter) {
  refuse_if_given(fields, "functions", "the old form of tools");
  refuse_if_given(fields, "audio", "a spoken reply");
  ReplyRequest request = read_common_fields(fields, model, meter);
  read_logprobs(fields, request.generation);
  const char* count = fields.find("n") != nullptr ? "n" : "n_cmpl";
  request.choices = static_cast<uint32_t>(fields.integer(count, 1, kMaxChoices).value_or(1));
  if (fields.integer("best_of", 1, INT32_MAX) > request.choices) {
    refuse_unsupported(fields, "best_of", "the best of several choices");
  }
  return request;
}

ChoicesOptions format_options(const Fields& fields, const ReplyRequest& request) {
  return {.choices = request.choices,
          .include_usage = fields.object("stream_options").boolean("include_usage") == true};
}

// The template checks all else about the messages.
void join_parts(ChatRequest& chat) {
  for (size_t index = 0; index < chat.messages.size(); ++index) {
    Json& message = chat.messages[index];
    const Json* content = Fields(&message).find("content");
    if (content == nullptr || content->is_string()) continue;
    const Fields fields(&message, concat("messages[", index, "]."));
    if (index + 1 == chat.messages.size() && chat.tools.empty())
      refuse_question_about_media(fields);
    message["content"] = read_content(fields, "content", "\n");
  }
}

ReasoningPlace read_reasoning_place(const Fields& fields, const ServedModel& model) {
  if (fields.boolean("include_reasoning") == false) return ReasoningPlace::kNowhere;
  const std::optional<std::string> name = fields.text("reasoning_format");
  for (const auto& [known, place] : kReasoningFormats) {
    if (name == known) return place;
  }
  return model.chat.reasoning_place;
}

// As the client sent it, if that was text.
std::string prompt_text(const Fields& fields, const Json& item, const Tokenizer& tokenizer,
                        const MemoryMeter& meter) {
  if (item.is_string()) return item.get<std::string>();
  return spell_tokens(read_prompt(fields, item, tokenizer, meter), tokenizer, meter, fields,
                      "prompt");
}

std::vector<Token> read_prompt_or_gap(const Fields& fields, const Json& item,
                                      const Tokenizer& tokenizer, const MemoryMeter& meter) {
  std::string suffix = fields.text("suffix").value_or("");
  if (suffix.empty()) return read_prompt(fields, item, tokenizer, meter);
  const Gap gap = {.before = prompt_text(fields, item, tokenizer, meter),
                   .after = std::move(suffix)};
  return gap_prompt(gap, tokenizer, meter, fields, "suffix");
}

}  // namespace

ChatRequest take_chat(Json& body, const MemoryMeter& meter) {
  const Fields fields(&body);
  ChatRequest chat;
  read_tools(fields, chat);
  chat.tool_choice = read_tool_choice(
      fields, [](const Fields& tool) { return tool.object("function").required_text("name"); });
  chat.format = read_response_format(fields, meter);
  read_thinking(fields, chat);
  read_continuation(fields, chat);
  const Json* messages = fields.find("messages");
  if (messages == nullptr || !messages->is_array()) {
    fields.expected("messages", "an array of messages");
  }
  chat.messages = std::move(body["messages"]);
  join_parts(chat);
  return chat;
}

ReplyRequest read_chat_request(std::string body, const ServedModel& model,
                               const MemoryMeter& meter) {
  Json object = parse_body(std::move(body), meter);
  const Fields fields(&object);
  refuse_if_given(fields, "echo", "the prompt in a chat's reply");
  ReplyRequest request = read_choices(fields, model, meter);
  request.format =
      make_chat_format(model, format_options(fields, request), read_reasoning_place(fields, model));
  prepare_chat(take_chat(object, meter), model, meter, request);
  return request;
}

ReplyRequest read_completion_request(std::string body, const ServedModel& model,
                                     const MemoryMeter& meter) {
  const Json object = parse_body(std::move(body), meter);
  const Fields fields(&object);
  ReplyRequest request = read_choices(fields, model, meter);
  const std::vector<const Json*> items = items_of_batch(fields, "prompt");
  if (items.size() * request.choices > kMaxChoicesOfBatch) {
    fields.refuse("prompt", concat("is a batch of more than ", kMaxChoicesOfBatch, " choices"));
  }
  request.prompt_field = "prompt";
  constrain(read_response_format(fields, meter), model, meter, request);
  const bool echo = fields.boolean("echo") == true;
  if (echo && request.generation.logprobs) {
    refuse_if_given(fields, "suffix", "the log-probabilities of a prompt with a gap");
    request.generation.score_from = 0;
  }

  std::vector<std::string> echoes;
  for (const Json* item : items) {
    request.batch.push_back(read_prompt_or_gap(fields, *item, model.tokenizer, meter));
    echoes.push_back(echo ? prompt_text(fields, *item, model.tokenizer, meter) : "");
    // A stream opens with it for every choice at once, and that is copied on its way out.
    request.other_bytes +=
        4 * serialize(echoes.back()).size() * (request.stream ? request.choices : 1);
  }
  request.generation.prompt = *std::ranges::max_element(request.batch, {}, std::ranges::size);
  request.choices *= items.size();
  if (items.size() == 1) request.batch.clear();
  request.format =
      make_completion_format(model, format_options(fields, request), std::move(echoes));
  return request;
}

}  // namespace shoal::gateway
