#include "cli/flags/help_text.h"

#include <algorithm>
#include <sstream>

namespace shoal::cli {
namespace {

using Flag = Flags::Flag;

constexpr size_t kHelpColumn = 34;
constexpr size_t kWidth = 100;

std::string spellings(const Flag& flag) {
  std::string text;
  for (const std::string& name : split_list(flag.names + "," + flag.negations)) {
    text += (text.empty() ? "" : ", ") + name;
  }
  return text + (text.empty() || flag.value_name.empty() ? "" : " ") + flag.value_name;
}

// A flag's names, and its help wrapped in a column beside them.
std::string entry(const std::string& names, const std::string& help) {
  std::string text;
  std::string line = "  " + names + " ";
  std::istringstream words(help);
  bool first = true;
  for (std::string word; words >> word; first = false) {
    if (first ? line.size() >= kHelpColumn : line.size() + word.size() >= kWidth) {
      text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
      line.clear();
    }
    line.resize(std::max(line.size() + 1, kHelpColumn), ' ');
    line += word;
  }
  return text + line + '\n';
}

}  // namespace

std::string help_text(const std::string& command, const std::string& summary,
                      std::span<const std::string> examples, std::span<const Flag> flags) {
  std::string text = concat(summary, ".\n\nUsage: ", command);
  for (const Flag& flag : flags) {
    if (flag.kind == Flags::Kind::kOperand) text += " " + flag.value_name;
  }
  text += " [FLAGS]\n\nExamples:\n";
  for (const std::string& example : examples) text += "  " + example + '\n';

  std::string group;
  for (const Flag& flag : flags) {
    if (flag.hidden) continue;
    if (flag.group != group) text += '\n' + (group = flag.group) + ":\n";
    const std::string& usual = flag.default_text;
    text += entry(spellings(flag), flag.help + (usual.empty() ? "" : " (default: " + usual + ")"));
  }
  return text + entry("-h, --help", "Print this help") + entry("--version", "Print the version") +
         "\nEvery --some-flag is also SHOAL_SOME_FLAG in the environment.\n";
}

}  // namespace shoal::cli
