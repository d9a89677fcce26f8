// Lets the Python tests hold our tokenizer and Jinja against the originals. It reads a JSON array
// of jobs from standard input, and writes an array of results.
//
//   text_driver encode FILE.gguf   a text                ->  its tokens
//   text_driver prompt FILE.gguf   {"messages", "tools"} ->  {"text", "tokens"}
//   text_driver render             [source, variables]   ->  {"text"} or {"error"}
//   text_driver time FILE.gguf     a text or messages    ->  {"load_seconds", "seconds", "tokens"}
#include <chrono>
#include <exception>
#include <iostream>
#include <nlohmann/json.hpp>

#include "coordinator/text/chat/chat_template.h"
#include "coordinator/text/jinja/json_input.h"
#include "coordinator/text/jinja/template.h"
#include "engine/gguf/file.h"

namespace shoal {
namespace {

using Json = nlohmann::ordered_json;
using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

Json render(const Json& job) {
  try {
    const jinja::Template source(job.at(0).get<std::string>());
    return {{"text", source.render(jinja::from_json(job.at(1)).dict()).str()}};
  } catch (const Error& error) {
    return {{"error", error.what()}};
  }
}

Json make_prompt(const ChatTemplate& chat, const Json& job) {
  const ChatPrompt prompt = chat.render({&job.at("messages"), &job.at("tools")});
  return {{"text", prompt.text.str()}, {"tokens", chat.tokens_of(prompt)}};
}

Json time(const gguf::Metadata& metadata, const Json& job) {
  Clock::time_point start = Clock::now();
  const Tokenizer tokenizer(metadata);
  const ChatTemplate chat(chat_template_sources(metadata), tokenizer);
  const double load_seconds = seconds_since(start);
  start = Clock::now();
  const size_t tokens = job.is_string() ? tokenizer.encode(job.get_ref<const std::string&>()).size()
                                        : chat.tokens_of(chat.render({.messages = &job})).size();
  const double seconds = seconds_since(start);
  return {{"load_seconds", load_seconds}, {"seconds", seconds}, {"tokens", tokens}};
}

Json run(const std::vector<std::string>& words, const Json& jobs) {
  Json results = Json::array();
  if (words.at(0) == "render") {
    for (const Json& job : jobs) results.push_back(render(job));
    return results;
  }
  const gguf::File file(words.at(1));
  if (words.at(0) == "time") {
    for (const Json& job : jobs) results.push_back(time(file.metadata(), job));
    return results;
  }
  const Tokenizer tokenizer(file.metadata());
  if (words.at(0) == "prompt") {
    const ChatTemplate chat(chat_template_sources(file.metadata()), tokenizer);
    for (const Json& job : jobs) results.push_back(make_prompt(chat, job));
    return results;
  }
  for (const Json& job : jobs) results.push_back(tokenizer.encode(job.get<std::string>()));
  return results;
}

}  // namespace
}  // namespace shoal

int main(int argc, char** argv) {
  try {
    std::ios::sync_with_stdio(false);
    std::cout << shoal::run({argv + 1, argv + argc}, shoal::Json::parse(std::cin)).dump();
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
