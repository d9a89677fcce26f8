#include "cli/flags/flag_sources.h"

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <cstdlib>
#include <utility>

#include "cli/flags/config_file.h"

namespace shoal::cli {
namespace {

using Flag = Flags::Flag;
using Kind = Flags::Kind;

bool lists(std::string_view names, std::string_view name) {
  return !name.empty() && name.find(',') == std::string_view::npos &&
         ("," + std::string(names) + ",").find("," + std::string(name) + ",") != std::string::npos;
}

std::vector<std::string> all_names(std::span<const Flag> flags) {
  std::string names;
  for (const Flag& flag : flags) names += flag.names + "," + flag.negations + ",";
  return split_list(names);
}

// The names that begin with two dashes, without them.
std::vector<std::string> all_keys(std::span<const Flag> flags) {
  std::vector<std::string> keys;
  for (const std::string& name : all_names(flags)) {
    if (name.starts_with("--")) keys.push_back(name.substr(2));
  }
  return keys;
}

bool takes_many(const Flag& flag) {
  return flag.kind == Kind::kList || flag.kind == Kind::kRepeated || flag.kind == Kind::kPair;
}

bool is_help(std::string_view word) { return lists("-h,--help,--usage", word); }

// A short name says little, so a message gives the long one beside it.
std::string with_long_name(const std::string& name, const Setting& setting) {
  if (name.starts_with("--")) return name;
  for (const std::string& other :
       split_list(setting.negated ? setting.flag->negations : setting.flag->names)) {
    if (other.starts_with("--")) return concat(name, "/", other);
  }
  return name;
}

class CommandLineReader {
 public:
  CommandLineReader(std::span<const Flag> flags, std::span<const std::string> words,
                    const std::string& command)
      : flags_(flags), words_(words), see_help_(concat("; see `", command, " --help`")) {}

  CommandLine read() {
    std::vector<std::string> operands;
    while (!words_.empty()) {
      const std::string& word = take_word();
      if (is_help(word)) {
        line_.asks_for_help = true;
      } else if (word == "--version") {
        line_.asks_for_version = true;
      } else if (word.starts_with('-')) {
        keep(read_flag(word));
      } else {
        operands.push_back(word);
      }
    }
    if (line_.asks_for_help) return line_;
    for (const std::string& word : operands) keep(read_operand(word));
    return line_;
  }

 private:
  const std::string& take_word() { return std::exchange(words_, words_.subspan(1)).front(); }

  Setting read_flag(const std::string& word) {
    const size_t equals = word.find('=');
    std::string name = word.substr(0, equals);
    std::ranges::replace(name, '_', '-');
    Setting setting = find_flag(flags_, name);
    if (setting.flag == nullptr) {
      fail("unknown flag ", name, suggestion(name, all_names(flags_)), see_help_);
    }
    setting.origin = with_long_name(name, setting);

    const Flag& flag = *setting.flag;
    const bool value_follows = !words_.empty() && !words_.front().starts_with('-');
    if (equals != std::string::npos) {
      setting.values = {word.substr(equals + 1)};
    } else if (flag.kind == Kind::kSwitch) {
      setting.values = {"true"};
    } else if (flag.kind == Kind::kOptionalValue && !value_follows) {
      setting.values = {"on"};
    } else {
      setting.values = {take_value(name, flag)};
    }
    if (flag.kind == Kind::kPair) setting.values.push_back(take_value(name, flag));
    return setting;
  }

  // A value may begin with a dash, as -1 does, but a flag in its place means that it was left out.
  const std::string& take_value(const std::string& name, const Flag& flag) {
    if (words_.empty() || is_help(words_.front()) || has_flag(words_.front())) {
      fail(name, flag.kind == Kind::kPair ? " needs two values" : " needs a value",
           flag.value_name.empty() ? "" : ": ", flag.value_name);
    }
    return take_word();
  }

  Setting read_operand(const std::string& word) const {
    for (const Flag& flag : flags_) {
      if (flag.kind == Kind::kOperand && !sets(line_.settings, &flag)) {
        return {.flag = &flag, .values = {word}, .origin = flag.value_name};
      }
    }
    fail("not expected: ", word, missing_flag(word), see_help_);
  }

  // A hint, if a stray word looks like the value of one of the flags.
  std::string missing_flag(const std::string& word) const {
    const std::string name = word.ends_with(".gguf")               ? "-m"
                             : word.starts_with("http")            ? "--url"
                             : word.find(' ') != std::string::npos ? "-p"
                             : std::ranges::count(word, '/') == 1  ? "-hf"
                                                                   : "";
    return has_flag(name) ? concat(" (did you mean to put ", name, " before it?)") : "";
  }

  bool has_flag(std::string_view name) const { return find_flag(flags_, name).flag != nullptr; }

  // A flag that is given again adds to a list, and otherwise replaces its value.
  void keep(Setting setting) {
    Settings& settings = line_.settings;
    const auto earlier = std::ranges::find(settings, setting.flag, &Setting::flag);
    if (earlier != settings.end()) {
      if (takes_many(*setting.flag)) {
        earlier->values.insert(earlier->values.end(), setting.values.begin(), setting.values.end());
        setting.values = std::move(earlier->values);
      }
      settings.erase(earlier);
    }
    settings.push_back(std::move(setting));
  }

  const std::span<const Flag> flags_;
  std::span<const std::string> words_;  // those not yet read
  const std::string see_help_;
  CommandLine line_;
};

}  // namespace

Setting find_flag(std::span<const Flag> flags, std::string_view name) {
  for (const Flag& flag : flags) {
    if (lists(flag.names, name)) return {.flag = &flag};
    if (lists(flag.negations, name)) return {.flag = &flag, .negated = true};
  }
  return {};
}

bool sets(const Settings& settings, const Flag* flag) {
  return std::ranges::find(settings, flag, &Setting::flag) != settings.end();
}

CommandLine read_command_line(std::span<const Flag> flags, std::span<const std::string> words,
                              const std::string& command) {
  return CommandLineReader(flags, words, command).read();
}

std::vector<Flags::Variable> own_variables(std::span<const Flag> flags) {
  std::vector<Flags::Variable> variables;
  for (const std::string& key : all_keys(flags)) {
    std::string name = "SHOAL_" + key;
    for (char& letter : name) {
      letter = letter == '-' ? '_' : static_cast<char>(std::toupper(letter));
    }
    variables.push_back({.name = name, .flag = "--" + key});
  }
  return variables;
}

Settings read_environment(std::span<const Flag> flags, std::span<const Flags::Variable> variables) {
  Settings settings;
  for (const Flags::Variable& variable : variables) {
    const char* text = std::getenv(variable.name.c_str());
    if (text == nullptr || *text == '\0') continue;
    Setting setting = find_flag(flags, variable.flag);
    if (setting.flag == nullptr || sets(settings, setting.flag)) continue;
    setting.values = {text};
    setting.origin = variable.name;
    setting.from_environment = true;
    settings.push_back(std::move(setting));
  }
  return settings;
}

Settings read_config(std::span<const Flag> flags, std::vector<ConfigEntry> entries,
                     const std::string& owner) {
  std::vector<std::string> keys = all_keys(flags);
  std::erase(keys, "config");

  Settings settings;
  for (ConfigEntry& entry : entries) {
    std::ranges::replace(entry.key, '_', '-');
    if (std::ranges::find(keys, entry.key) == keys.end()) {
      fail(entry.origin, ": `", owner, "` has no key '", entry.key, "'",
           suggestion(entry.key, keys));
    }
    Setting setting = find_flag(flags, "--" + entry.key);
    setting.values = entry.values;
    setting.origin = concat(entry.origin, ": ", entry.key);
    if (!takes_many(*setting.flag) && setting.values.size() != 1) {
      fail(setting.origin, ": expected one value, not an array");
    }
    if (sets(settings, setting.flag)) fail(setting.origin, ": set twice");
    settings.push_back(std::move(setting));
  }
  return settings;
}

}  // namespace shoal::cli
