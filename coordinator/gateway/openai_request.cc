#include "coordinator/gateway/openai_request.h"

#include <nlohmann/json.hpp>

#include "coordinator/gateway/json.h"
#include "coordinator/gateway/openai_format.h"
#include "coordinator/gateway/sampling_fields.h"
#include "engine/base/error.h"

namespace shoal::gateway {
namespace {

constexpr int64_t kMaxTopLogprobs = 100;
constexpr size_t kMaxStopStrings = 256;

// Fields that would change the reply are refused, unless they ask for what we do anyway.
void refuse_unsupported(const Fields& fields) {
  const auto refuse_if = [&](bool asked, const char* name, const char* what) {
    if (asked)
      fields.refuse(name, concat("asks for ", what, ", which Shoal does not support"),
                    "unsupported_value");
  };
  const auto given = [&](const char* name) {
    const Json* value = fields.find(name);
    return value != nullptr && *value != Json("") && !(value->is_array() && value->empty());
  };
  for (const char* name : {"n", "best_of"}) {
    refuse_if(fields.integer(name, 1, INT32_MAX).value_or(1) > 1, name, "several choices");
  }
  refuse_if(fields.boolean("echo").value_or(false), "echo", "the prompt in the reply");
  refuse_if(given("suffix"), "suffix", "filling in the middle");
  const Fields format = fields.object("response_format");
  refuse_if(format.text("type").value_or("text") != "text" || format.find("schema") != nullptr,
            "response_format", "a format other than text");
  refuse_if(given("grammar"), "grammar", "constrained output");
  refuse_if(fields.find("json_schema") != nullptr, "json_schema", "constrained output");
  refuse_if(given("functions"), "functions", "the old form of tools");
  refuse_if(given("audio"), "audio", "a spoken reply");
  const Json* choice = fields.find("tool_choice");
  refuse_if(choice != nullptr && *choice != "auto" && *choice != "none", "tool_choice",
            "an enforced tool call");
}

uint32_t read_max_tokens(const Fields& fields) {
  for (const char* name : {"max_completion_tokens", "max_tokens", "n_predict"}) {
    const auto most = fields.integer(name, -1, INT64_MAX);
    if (most == 0) fields.expected(name, "at least 1, or -1 for no limit");
    if (most > 0) return static_cast<uint32_t>(std::min<int64_t>(*most, UINT32_MAX));
  }
  return UINT32_MAX;
}

std::vector<std::string> read_stop(const Fields& fields) {
  const Json* stop = fields.find("stop");
  if (stop == nullptr) return {};
  if (stop->is_string()) return {stop->get<std::string>()};
  if (!stop->is_array() || stop->size() > kMaxStopStrings ||
      !std::all_of(stop->begin(), stop->end(), [](const Json& item) { return item.is_string(); })) {
    fields.expected("stop", concat("a string or an array of up to ", kMaxStopStrings, " strings"));
  }
  return stop->get<std::vector<std::string>>();
}

// Chat spells it `logprobs: true, top_logprobs: N`, Completions `logprobs: N`, and llama-server
// also `n_probs: N`.
void read_logprobs(const Fields& fields, GenerationRequest& request) {
  const Json* logprobs = fields.find("logprobs");
  const bool is_count = logprobs != nullptr && logprobs->is_number();
  auto count = fields.integer(is_count ? "logprobs" : "top_logprobs", 0, kMaxTopLogprobs);
  request.logprobs = is_count || fields.boolean("logprobs").value_or(false);
  if (count > 0 && !request.logprobs) fields.refuse("top_logprobs", "needs 'logprobs' to be true");
  if (const auto probs = fields.integer("n_probs", 0, kMaxTopLogprobs); probs > 0) {
    request.logprobs = true;
    count = count.value_or(*probs);
  }
  request.top_logprobs = static_cast<uint32_t>(count.value_or(0));
}

// All but the prompt, which is the slow part and so is read last.
ReplyRequest read_common(const Fields& fields, const ServedModel& model, OpenAiApi api) {
  refuse_unsupported(fields);
  ReplyRequest request;
  read_sampling(fields, model, request.generation);
  read_logprobs(fields, request.generation);
  request.generation.max_tokens = read_max_tokens(fields);
  request.parsing.stop = read_stop(fields);
  request.stream = fields.boolean("stream").value_or(false);
  const bool include_usage = fields.object("stream_options").boolean("include_usage") == true;
  request.format = make_openai_format(api, model, include_usage);
  return request;
}

// Of the three ways to turn thinking on or off, the template's own argument has the last word.
Json read_template_kwargs(const Fields& fields) {
  Json kwargs = Json::object();
  if (fields.text("reasoning_effort") == "none") kwargs["enable_thinking"] = false;
  if (const auto think = fields.boolean("enable_thinking")) kwargs["enable_thinking"] = *think;
  // A template would take the string "false" for true.
  fields.object("chat_template_kwargs").boolean("enable_thinking");
  if (const Json* given = fields.find("chat_template_kwargs")) kwargs.update(*given);
  return kwargs;
}

std::vector<Token> read_prompt(const Fields& fields, const Tokenizer& tokenizer) {
  const Json* prompt = fields.find("prompt");
  if (prompt != nullptr && prompt->is_array() && !prompt->empty() && !prompt->front().is_number()) {
    if (prompt->size() > 1) {
      fields.refuse("prompt", "is a batch; send a request for each prompt", "unsupported_value");
    }
    prompt = &prompt->front();
  }
  if (prompt == nullptr || !(prompt->is_string() || prompt->is_array())) {
    fields.expected("prompt", "a string or an array of token ids");
  }
  if (prompt->is_string()) {
    return tokenizer.with_bos(tokenizer.encode(prompt->get_ref<const std::string&>()));
  }

  std::vector<Token> tokens;
  for (const Json& id : *prompt) {
    if (!id.is_number_unsigned() || id.get<uint64_t>() >= tokenizer.size()) {
      fields.refuse("prompt", concat("must hold token ids from 0 to ", tokenizer.size() - 1,
                                     ", and item ", tokens.size(), " is not one"));
    }
    tokens.push_back(id.get<Token>());
  }
  return tokens;
}

}  // namespace

ReplyRequest read_chat_request(std::string body, const ServedModel& model) {
  const Json object = parse_body(std::move(body));
  const Fields fields(&object);
  ReplyRequest request = read_common(fields, model, OpenAiApi::kChat);
  request.prompt_field = "messages";

  const Json kwargs = read_template_kwargs(fields);
  const Conversation conversation = {
      .messages = fields.find("messages"),
      .tools = fields.text("tool_choice") == "none" ? nullptr : fields.find("tools"),
      .template_kwargs = &kwargs,
      .add_generation_prompt = fields.boolean("add_generation_prompt").value_or(true)};
  if (conversation.messages == nullptr || !conversation.messages->is_array()) {
    fields.expected("messages", "an array of messages");
  }
  if (conversation.tools != nullptr && !conversation.tools->is_array()) {
    fields.expected("tools", "an array of tools");
  }
  try {
    ChatPrompt prompt = model.chat_template.prompt(conversation);
    request.generation.prompt = std::move(prompt.tokens);
    request.parsing.starts_in_reasoning = prompt.starts_in_reasoning;
  } catch (const Error& error) {
    throw ApiError{.message = error.what(), .param = "messages", .code = "invalid_value"};
  }
  return request;
}

ReplyRequest read_completion_request(std::string body, const ServedModel& model) {
  const Json object = parse_body(std::move(body));
  const Fields fields(&object);
  ReplyRequest request = read_common(fields, model, OpenAiApi::kCompletion);
  request.prompt_field = "prompt";
  request.parsing.raw = true;
  request.generation.prompt = read_prompt(fields, model.tokenizer);
  return request;
}

}  // namespace shoal::gateway
