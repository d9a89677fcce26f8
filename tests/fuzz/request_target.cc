// The input is a route on a line of its own, a request's body, a zero byte, and what the model
// says. A request that constrains its reply gets random tokens of those that it allows instead.

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <optional>
#include <random>

#include "coordinator/gateway/api/apis.h"
#include "tests/coordinator/text/dialects/harmony_vocabulary.h"
#include "tests/fuzz/target.h"

namespace shoal::fuzz {
namespace {

using namespace gateway;

constexpr size_t kLongestWalk = 48;

struct Route {
  std::string_view name;
  RequestReader read = nullptr;
  TextTask task = nullptr;
};

constexpr Route kRoutes[] = {
    {"chat", read_chat_request},
    {"completions", read_completion_request},
    {"responses", read_responses_request},
    {"messages", read_messages_request},
    {"completion", read_native_completion_request},
    {"infill", read_infill_request},
    {"ollama-chat", read_ollama_chat},
    {"ollama-generate", read_ollama_generate},
    {"count_tokens", nullptr, count_message_tokens},
    {"tokenize", nullptr, tokenize},
    {"detokenize", nullptr, detokenize},
    {"apply-template", nullptr, apply_template},
};

// With calls as Qwen3.5 writes them. The plain model knows no tools, and so is asked for JSON.
constexpr std::string_view kXmlTemplate = R"(
{%- for tool in tools or [] %}{{ tool | tojson }}{% endfor %}
{%- for message in messages %}<|im_start|>{{ message.role + message.content }}
  {%- for call in message.tool_calls or [] %}<tool_call><function={{ call.function.name }}>
    {%- for name, value in call.function.arguments | items %}{{ name }}{{ value }}{% endfor %}
  {%- endfor %}<|im_end|>
{%- endfor %}
{%- if enable_thinking %}<think>{% endif %})";

constexpr std::string_view kHarmonyTemplate = R"(
{%- for tool in tools or [] %}{{ tool | tojson }}{% endfor %}
{%- for message in messages %}<|start|>{{ message.role }}<|message|>{{ message.content }}
  {%- for call in message.tool_calls or [] %} to=functions.{{ call.function.name }}
    {{- call.function.arguments | tojson }}<|call|>
  {%- endfor %}<|end|>
{%- endfor %}<|start|>assistant)";

const ServedModel& served_model(size_t hash) {
  static const testing::TestVocabulary vocabulary = [] {
    testing::TestVocabulary made = testing::harmony_vocabulary();
    for (const char* text : {"<tool_call>", "</tool_call>"}) made.add(text, made.kUserDefined);
    for (const char* text : {"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"}) {
      made.add(text, made.kControl);
    }
    return made;
  }();
  static const ServedModel with_xml("xml", vocabulary.metadata(), {kXmlTemplate});
  static const ServedModel plain("plain", vocabulary.metadata(), chat_template_sources({}));
  static const ServedModel harmony("harmony", vocabulary.metadata(), {kHarmonyTemplate});
  const std::array models = {&with_xml, &plain, &harmony};
  return *models[hash % models.size()];
}

// Anything but an ApiError would be a 500.
template <typename Work>
bool accepts_request(Work work) {
  try {
    work();
    return true;
  } catch (const ApiError& error) {
    expect(error.status / 100 == 4 && !error.message.empty(), "a refusal is a 4xx that says why");
    expect(Json::accept(error.json()) && Json::accept(anthropic_error_json(error)),
           "a refusal is JSON");
    return false;
  }
}

void check_generation(const GenerationRequest& generation, const Tokenizer& tokenizer) {
  const auto exists = [&](Token token) { return static_cast<uint32_t>(token) < tokenizer.size(); };
  expect(std::ranges::all_of(generation.prompt, exists), "a prompt's tokens are in the vocabulary");
  validate(generation.sampling, tokenizer.size());
}

struct Said {
  std::vector<Token> tokens;
  bool finished = false;
};

Said walk(const Constraint& constraint, const Tokenizer& tokenizer, uint64_t seed) {
  std::mt19937_64 random(seed);
  const std::unique_ptr<Matcher> matcher = constraint.start();
  Said said;
  while (said.tokens.size() < kLongestWalk) {
    const TokenMask mask = matcher->mask();
    std::vector<Token> allowed;
    std::vector<Token> closing;  // or else few walks would come to an end
    for (Token token = 0; token < static_cast<Token>(tokenizer.size()); ++token) {
      const size_t word = token / 64;
      if (!mask.empty() && (word >= mask.size() || (mask[word] >> token % 64 & 1) == 0)) continue;
      allowed.push_back(token);
      if (tokenizer.bytes(token).find_first_of("\"]}<") == 0) closing.push_back(token);
    }
    expect(!allowed.empty(), "a constraint has no dead end");
    const std::vector<Token>& choices = closing.empty() || random() % 2 == 0 ? allowed : closing;
    const Token token = choices[random() % choices.size()];
    said.finished = std::ranges::count(tokenizer.end_tokens(), token) != 0;
    if (said.finished) break;
    matcher->advance(token);
    said.tokens.push_back(token);
  }
  return said;
}

// The grammar has numbers that a double lacks, which are JSON all the same.
bool is_json(const std::string& text) {
  try {
    return !Json::parse(text).is_discarded();
  } catch (const Json::out_of_range&) {
    return true;
  } catch (const Json::parse_error&) {
    return false;
  }
}

void check_events(std::string_view stream) {
  while (!stream.empty()) {
    std::string_view event = take_until(stream, "\n\n");
    if (event.starts_with("event: ")) take_until(event, "\n");
    expect(event.starts_with("data: ") && event.find_first_of("\r\n") == std::string_view::npos &&
               (event == "data: [DONE]" || is_json(std::string(event.substr(6)))),
           "an event's data is one line of JSON");
  }
}

void check_lines(std::string_view stream) {
  while (!stream.empty()) {
    expect(is_json(std::string(take_until(stream, "\n"))), "each line of a stream is JSON");
  }
}

void check_reply(const ReplyRequest& request, const Tokenizer& tokenizer, const Said& said) {
  ReplyFormat& format = *request.format;
  std::string stream = request.stream ? format.opening(1) + format.keep_alive() : "";
  ReplyParser parser(tokenizer, request.parsing);
  ReplyDelta sum;
  ReplyEvent event;
  for (const Token token : said.tokens) {
    sum += event.delta = parser.push(token);
    if (request.generation.logprobs) event.samples = {{.token = token, .top = {{token, -1}}}};
    if (request.stream) stream += format.event(event);
  }
  sum += event.delta = parser.finish(said.finished ? ReplyParser::Ending::kEndOfTurn
                                                   : ReplyParser::Ending::kCutShort);
  event.end = {.outcome = said.finished ? Outcome::kStop : Outcome::kLength,
               .called_tools = parser.calls() > 0,
               .stop_string = parser.stop_string()};
  event.usage = Usage{.prompt_tokens = 1, .generated_tokens = 1};
  if (request.stream) {
    const bool has_events = std::string_view(format.stream_type()).starts_with("text/event-stream");
    (has_events ? check_events : check_lines)(stream + format.event(event));
  } else {
    event.delta = sum;
    expect(is_json(format.whole({event}).take()), "a reply is JSON");
  }

  if (!request.generation.constraint || !said.finished || parser.stopped()) return;
  const bool is_completion = request.parsing.dialect == nullptr;
  expect(!is_completion || is_json(sum.content), "a completion with a format is JSON");
  if (!request.parsing.tools || !request.parsing.tools->guarantee) return;
  for (const CallDelta& call : sum.calls) {
    expect(request.parsing.tools->signatures.contains(call.name) && is_json(call.arguments),
           "a constrained call is of a declared tool, and is JSON");
  }
}

bool check(std::string_view input) {
  const size_t hash = std::hash<std::string_view>()(input);
  const ServedModel& model = served_model(hash);
  const auto* route = std::ranges::find(kRoutes, take_until(input, "\n"), &Route::name);
  if (route == std::end(kRoutes)) return false;
  const std::string body(take_until(input, {"\0", 1}));
  if (route->task != nullptr) {
    return accepts_request(
        [&] { expect(is_json(route->task(body, model, {}).take()), "an answer is JSON"); });
  }

  ReplyRequest request;
  if (!accepts_request([&] { request = route->read(body, model, {}); })) return false;
  if (!request.mere_answer.empty()) return is_json(request.mere_answer);
  check_generation(request.generation, model.tokenizer);
  const auto& constraint = request.generation.constraint;
  check_reply(request, model.tokenizer,
              constraint ? walk(*constraint, model.tokenizer, hash)
                         : Said{model.tokenizer.encode(input), true});
  return true;
}

}  // namespace

const Target kTarget = {"request", 2000, check};

}  // namespace shoal::fuzz
