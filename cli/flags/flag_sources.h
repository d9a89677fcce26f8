// Reading what the command line, the environment and a config file say of a command's flags. Each
// function throws an Error that names the word, variable or line at fault.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cli/flags/flags.h"

namespace shoal::cli {

// What one source says about one flag.
struct Setting {
  const Flags::Flag* flag = nullptr;
  std::vector<std::string> values;
  std::string origin;    // the flag, the variable, or the file's line and key
  bool negated = false;  // whether a switch was named by one of its negations
  bool from_environment = false;
};

// A source has at most one for each flag.
using Settings = std::vector<Setting>;

// A setting with no values yet, of the flag that has this name or negation; of none if none has.
Setting find_flag(std::span<const Flags::Flag> flags, std::string_view name);

bool sets(const Settings& settings, const Flags::Flag* flag);

struct CommandLine {
  Settings settings;  // in the order of each flag's last use
  bool asks_for_help = false;
  bool asks_for_version = false;
};

CommandLine read_command_line(std::span<const Flags::Flag> flags,
                              std::span<const std::string> words, const std::string& command);

// SHOAL_SOME_FLAG for each --some-flag.
std::vector<Flags::Variable> own_variables(std::span<const Flags::Flag> flags);

// Of two variables for one flag, the earlier counts. An empty variable is as good as unset.
Settings read_environment(std::span<const Flags::Flag> flags,
                          std::span<const Flags::Variable> variables);

// `owner` is what to call the command, or the table.
Settings read_config(std::span<const Flags::Flag> flags, std::vector<ConfigEntry> entries,
                     const std::string& owner);

}  // namespace shoal::cli
