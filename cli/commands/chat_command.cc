#include <unistd.h>

#include <iostream>
#include <nlohmann/json.hpp>
#include <optional>

#include "cli/client/chat_prompt.h"
#include "cli/client/piped_input.h"
#include "cli/commands/commands.h"
#include "cli/commands/listing.h"
#include "cli/commands/own_workers.h"
#include "cli/flags/llama_flags.h"
#include "cli/flags/model_flags.h"
#include "cli/flags/reply_flags.h"
#include "cli/terminal/cluster_progress.h"
#include "cli/terminal/line_editor.h"
#include "cli/terminal/logging.h"
#include "cli/terminal/terminal.h"
#include "coordinator/gateway/api/spelling.h"
#include "engine/base/random_id.h"

namespace shoal::cli {
namespace {

struct ChatFlags {
  ModelFlags model;
  GatewayFlags server;
  std::string served_name;
  std::string prompt;
  std::string system;
  bool single_turn = false;
  bool conversation = false;
  bool no_history = false;
  ReplyFlags replies;
  ClusterFlags cluster;

  void declare(Flags& flags) {
    model.declare(flags);
    flags.group("Or a running server");
    flags.only_if([this] { return !is_local(); }, "a model is named, and loaded here",
                  [&] {
                    server.declare(flags);
                    flags.value("-a,--alias", "NAME", served_name,
                                "Which of its models (default: the first that is loaded)");
                  });
    flags.group("Conversation");
    flags.value("-p,--prompt", "TEXT", prompt, "Answer this, after any piped text, and exit");
    flags.value("-sys,--system-prompt", "TEXT", system, "The system message");
    flags.toggle("-st,--single-turn", single_turn, "Exit after the first answer");
    flags.toggle("-cnv,--conversation", conversation, "Go on reading lines after -p");
    flags.toggle("--no-history", no_history,
                 "Do not keep typed lines in ~/.local/state/shoal/chat-history");
    replies.declare_request_flags(flags);
    flags.only_if([this] { return is_local(); }, "that is for the server to say",
                  [&] {
                    replies.declare_template_flags(flags);
                    cluster.declare(flags);
                  });
    accept_llama_flags(flags);
    flags.example("shoal chat -hf HuggingFaceTB/SmolLM2-135M-Instruct");
    flags.example("shoal chat --url http://127.0.0.1:8080");
    flags.example(R"(shoal chat -m model.gguf --reasoning off -p "Why is the sky blue?")");
    flags.example(R"(git diff | shoal chat --url http://127.0.0.1:8080 -p "Review this change.")");
    flags.default_log_level("warning");
  }

  bool is_local() const { return model.given() || server.url.empty(); }
  bool answers_once() const { return single_turn || (!prompt.empty() && !conversation); }
};

// A model behind a gateway of its own, on loopback and with a key that nobody else has. So a chat
// goes the same way wherever its model is.
class PrivateServer {
 public:
  explicit PrivateServer(const ChatFlags& flags)
      : file_(flags.model.resolve()),
        listing_(listing_of(file_, flags.model.name(), flags.cluster.model, flags.replies)),
        started_(file_, flags.cluster),
        gateway_({.port = 0, .access = {.api_keys = {key_}}}) {
    Cluster& cluster = started_.cluster;
    listing_.cluster = &cluster;
    gateway_.attach({listing_});
    // The log says so only from its info level, which a chat does not show.
    std::string said;
    wait_until_ready(cluster, [&](const ClusterStatus& status) {
      if (status.detail.starts_with("waiting") && status.detail != said &&
          log_level() == "warning") {
        log_notice(said = status.detail);
      }
      return true;
    });
  }

  GatewayClient client() const { return {concat("http://127.0.0.1:", gateway_.port()), key_}; }

 private:
  const std::string key_ = random_id(random_id(""));
  const gguf::File file_;
  gateway::Listing listing_;
  StartedCluster started_;
  gateway::Gateway gateway_;
};

std::string model_name(const GatewayClient& client) {
  try {
    const nlohmann::json models = nlohmann::json::parse(client.get("/v1/models")).at("data");
    const auto best = std::ranges::min_element(models, {}, [](const nlohmann::json& model) {
      return std::pair(model.value("purpose", "text") != "text",
                       model.value("/status/value"_json_pointer, "loaded") != "loaded");
    });
    return models.at(best - models.begin()).at("id");
  } catch (const nlohmann::json::exception&) {
    client.reject_answer();
  }
}

// The next line that is not empty, or none at the end of the input.
std::optional<std::string> read_question() {
  std::string line;
  while (line.empty()) {
    if (isatty(STDIN_FILENO) != 0) std::cerr << "> ";
    if (!std::getline(std::cin, line)) return std::nullopt;
    if (line.ends_with('\r')) line.pop_back();
  }
  return line;
}

// The text comes first, since a model heeds best what it read last.
std::string with_text(std::string text, const std::string& prompt) {
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  return concat(text, text.empty() || prompt.empty() ? "" : "\n\n", prompt);
}

}  // namespace

void chat_command(Flags& flags) {
  const bool is_piped = has_piped_input();
  ChatFlags options;
  options.declare(flags);
  flags.parse();
  if (!options.model.given() && options.server.url.empty()) {
    fail("no model: give -m FILE or -hf REPO[:QUANT] or, to use a running `shoal serve`, ",
         "--url http://127.0.0.1:8080");
  }

  if (options.is_local()) options.cluster.open_draft_file(options.model);
  std::optional<PrivateServer> own;
  const GatewayClient client =
      options.is_local() ? own.emplace(options).client() : options.server.client();
  const std::string name =
      options.is_local() || options.served_name.empty() ? model_name(client) : options.served_name;
  gateway::Json fields = gateway::Json::parse(options.replies.request_fields());
  fields["model"] = name;
  Conversation conversation(client, gateway::serialize(fields), options.system);

  if (!options.answers_once() && isatty(STDIN_FILENO) != 0 && isatty(STDERR_FILENO) != 0) {
    print_aside(name + " is listening. /help lists the commands; Ctrl-D leaves.\n\n");
    return prompt_for_questions(conversation, options.prompt,
                                options.no_history ? "" : default_history_file());
  }
  std::optional<std::string> question = options.prompt;
  if (options.answers_once() && is_piped) {
    question = with_text(read_piped_input(), options.prompt);
    if (question->empty()) return;
  } else if (options.prompt.empty()) {
    question = read_question();
  }
  while (question) {
    conversation.ask(*question, [] { return false; });
    question = options.answers_once() ? std::nullopt : read_question();
  }
}

}  // namespace shoal::cli
