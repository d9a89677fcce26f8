#include "cli/client/chat_prompt.h"

#include <algorithm>
#include <iostream>
#include <optional>
#include <vector>

#include "cli/flags/values.h"
#include "cli/process/stop_signal.h"
#include "cli/terminal/line_editor.h"
#include "cli/terminal/terminal.h"
#include "engine/base/error.h"

namespace shoal::cli {
namespace {

constexpr const char* kHelp = R"(/clear          Start a new conversation
/retry          Ask the last question again
/system [TEXT]  Set the system message, or remove it
/think on|off   Say whether the model thinks first
/exit           Leave, as Ctrl-D does

Ctrl-C stops a reply. Alt-Enter breaks a line. Up and Ctrl-R find earlier lines.
)";

// A question may begin with a path, such as /etc/hosts.
bool is_command(const std::string& word) {
  return word.starts_with('/') &&
         word.find_first_not_of("abcdefghijklmnopqrstuvwxyz?", 1) == std::string::npos;
}

// Returns whether to go on.
bool obey(const std::string& line, Conversation& conversation, const Interrupts& interrupts) {
  const std::string word = line.substr(0, line.find_first_of(" \n"));
  const std::string rest = line.substr(std::min(word.size() + 1, line.size()));
  const auto stopped = [&] { return interrupts.came(); };
  if (!is_command(word)) {
    print_aside(conversation.ask(line, stopped) + "\n");
  } else if (word == "/retry") {
    print_aside(conversation.ask_again(stopped) + "\n");
  } else if (word == "/clear") {
    conversation.clear();
    print_aside("This is a new conversation.\n");
  } else if (word == "/system") {
    conversation.set_system(rest);
    print_aside(rest.empty() ? "There is no system message.\n" : "The system message is set.\n");
  } else if (word == "/think") {
    const bool think = parse_choice(rest, std::vector<std::string>{"on", "off"}) == 0;
    conversation.set_thinking(think);
    print_aside(think ? "Thinking is on.\n" : "Thinking is off.\n");
  } else if (word == "/help" || word == "/?") {
    std::cerr << kHelp;
  } else if (word == "/exit" || word == "/quit") {
    return false;
  } else {
    const std::vector<std::string> known = {"/clear", "/exit",   "/help",
                                            "/retry", "/system", "/think"};
    fail("unknown command ", word, suggestion(word, known), "; see /help");
  }
  return true;
}

}  // namespace

void prompt_for_questions(Conversation& conversation, const std::string& opening,
                          const std::filesystem::path& history_file) {
  LineEditor editor(history_file);
  Interrupts interrupts;
  for (std::optional<std::string> line = opening; line && std::cout; line = editor.read()) {
    if (line->find_first_not_of(" \t\n") == std::string::npos) continue;
    interrupts.forget();
    try {
      if (!obey(*line, conversation, interrupts)) return;
    } catch (const Error& error) {
      const std::string_view cause = error.what();
      const bool full = cause.find("context_length_exceeded") != std::string_view::npos;
      std::cerr << "shoal: " << cause << (full ? "; /clear starts afresh\n" : "\n");
    }
    std::cerr << '\n';
  }
}

}  // namespace shoal::cli
