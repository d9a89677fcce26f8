#include "cli/client/conversation.h"

#include <iostream>
#include <nlohmann/json.hpp>

#include "cli/terminal/figures.h"
#include "cli/terminal/logging.h"
#include "cli/terminal/terminal.h"
#include "coordinator/gateway/api/json.h"

namespace shoal::cli {
namespace {

using gateway::Json;

std::string text_in(const Json& object, const char* key) {
  return object.contains(key) && object[key].is_string() ? object[key].get<std::string>() : "";
}

std::string speed_line(const Json& timings) {
  const auto count = [&](const char* key) { return timings.value(key, int64_t{0}); };
  const auto rate = [&](const char* key) { return decimal(timings.value(key, 0.0), 1) + "/s"; };
  std::string line = concat(count("predicted_n"), " tokens at ", rate("predicted_per_second"));
  if (count("draft_n") > 0) {
    line +=
        concat(", ", 100 * count("draft_n_accepted") / count("draft_n"), "% of drafts accepted");
  }
  line += concat("; prompt: ", count("prompt_n"), " at ", rate("prompt_per_second"));
  return count("cache_n") > 0 ? concat(line, ", ", count("cache_n"), " cached") : line;
}

}  // namespace

// Prints a stream's chunks, and adds their text to a turn.
class Conversation::ReplyPrinter {
 public:
  explicit ReplyPrinter(Turn& turn) : turn_(turn) {}

  void take(const Json& chunk) {
    if (chunk.contains("error")) fail(printable(text_in(chunk["error"], "message")));
    if (chunk.contains("timings")) speed = speed_line(chunk["timings"]);
    for (const Json& choice : chunk.at("choices")) {
      const Json& delta = choice.at("delta");
      print(text_in(delta, "reasoning_content"), text_in(delta, "content"));
      if (finish.empty()) finish = text_in(choice, "finish_reason");
    }
  }

  void end_line() const {
    if (turn_.answer.empty() && !turn_.reasoning.empty()) std::cerr << '\n';
    if (!turn_.answer.empty()) std::cout << '\n' << std::flush;
  }

  std::string finish;
  std::string speed;

 private:
  void print(const std::string& reasoning, const std::string& answer) {
    print_aside(reasoning);
    turn_.reasoning += reasoning;
    if (answer.empty()) return;
    if (turn_.answer.empty() && !turn_.reasoning.empty()) {
      std::cerr << (turn_.reasoning.ends_with('\n') ? "\n" : "\n\n");
    }
    if (!(std::cout << printable(answer) << std::flush)) fail("cannot write to standard output");
    turn_.answer += answer;
  }

  Turn& turn_;
};

Conversation::Conversation(const GatewayClient& client, std::string fields, std::string system)
    : client_(client), fields_(std::move(fields)), system_(std::move(system)) {}

std::string Conversation::ask(std::string question, const std::function<bool()>& stopped) {
  // A question that got no answer was kept only to be asked again.
  if (!turns_.empty() && turns_.back().answer.empty()) turns_.pop_back();
  turns_.push_back({.question = std::move(question)});
  return ask_again(stopped);
}

std::string Conversation::ask_again(const std::function<bool()>& stopped) {
  if (turns_.empty()) fail("there is no question to ask again");
  const Turn earlier = std::exchange(turns_.back(), {.question = turns_.back().question});
  ReplyPrinter reply(turns_.back());
  const auto on_event = [&](std::string_view data) {
    try {
      if (data != "[DONE]") reply.take(Json::parse(data));
    } catch (const Json::exception&) {
      client_.reject_answer();
    }
  };
  try {
    client_.stream("/v1/chat/completions", request(), on_event, stopped);
  } catch (const Error&) {
    reply.end_line();
    if (turns_.back().answer.empty()) turns_.back() = earlier;
    throw;
  }
  reply.end_line();
  if (reply.finish.empty() && stopped()) return "stopped";
  if (reply.finish.empty()) fail("the reply from ", client_.url(), " broke off");
  if (reply.finish == "length") log_notice("-n or the context cut the reply short");
  return reply.speed;
}

std::string Conversation::request() const {
  Json body = Json::parse(fields_);
  body["stream"] = true;
  if (think_) body["chat_template_kwargs"]["enable_thinking"] = *think_;
  Json& messages = body["messages"];
  if (!system_.empty()) messages.push_back({{"role", "system"}, {"content", system_}});
  for (const Turn& turn : turns_) {
    messages.push_back({{"role", "user"}, {"content", turn.question}});
    if (turn.answer.empty()) continue;
    messages.push_back({{"role", "assistant"}, {"content", turn.answer}});
    if (!turn.reasoning.empty()) messages.back()["reasoning_content"] = turn.reasoning;
  }
  return gateway::serialize(body);
}

}  // namespace shoal::cli
