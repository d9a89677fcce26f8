// A command's flags. Each can be given on the command line, as SHOAL_<FLAG> in the environment, in
// another program's variable, or as a key in a --config file; the first of these that has it wins.
#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "cli/flags/config_file.h"
#include "cli/flags/values.h"

namespace shoal::cli {

// Thrown by `Flags::parse` once it has answered --help.
struct HelpShown {};
// Thrown by `Flags::parse` for --version, which its caller answers.
struct VersionAsked {};

// A command declares its flags, then calls `parse`, which writes to the targets. What a target
// holds when it is declared is its default. `names` lists spellings, such as "-np,--parallel"; each
// with two dashes also names an environment variable and a config key. One thread may call.
class Flags {
 public:
  // Throws an Error that says what was expected.
  using Setter = std::function<void(const std::string& text)>;

  // kRepeated is a list whose items may hold commas, so each is given on its own. kOptionalValue
  // means "on" if no value follows it. kPair takes two values.
  enum class Kind : uint8_t { kValue, kOptionalValue, kPair, kList, kRepeated, kSwitch, kOperand };

  struct Flag {
    Kind kind = Kind::kValue;
    std::string names;
    std::string negations;   // a switch's names that turn it off
    std::string value_name;  // shown in the help, such as "FILE"
    std::string help;
    std::string default_text;
    Setter set;  // a list's is called for each item
    std::string group;
    std::function<bool()> applies;  // with none, it always does
    std::string otherwise;
    std::string idle_because;  // of a flag that never has an effect; a notice says this
    bool hidden = false;       // from the help
  };

  // An environment variable that stands for a flag.
  struct Variable {
    std::string name;
    std::string flag;    // one of its names or negations; a command that lacks it reads nothing
    std::string unless;  // flags which, if one of them is given, leave the variable unread
  };

  Flags(std::string command, std::string summary, std::vector<std::string> arguments);

  // Starts a heading in the help.
  void group(std::string title) { group_ = std::move(title); }
  void example(std::string command_line) { examples_.push_back(std::move(command_line)); }
  // Ends the help with these lines.
  void epilogue(std::string lines) { epilogue_ = std::move(lines); }

  // For a string, a path, a number, or an optional or a vector of those. A vector's items are
  // separated by commas, or given by repeating the flag; declare it empty.
  template <typename T>
  void value(std::string names, std::string value_name, T& target, std::string help) {
    add({.kind = kIsVector<T> ? Kind::kList : Kind::kValue,
         .names = std::move(names),
         .value_name = std::move(value_name),
         .help = std::move(help),
         .default_text = describe_default(target),
         .set = [&target](const std::string& text) { assign(target, text); }});
  }

  // A whole number with a lower limit. Where that is 0, llama.cpp's -1 stands for it.
  void count(std::string names, uint32_t& target, uint32_t least, std::string help);

  // A number of bytes, such as 8G or 512MiB.
  void size(std::string names, uint64_t& target, std::string help);

  // Takes no value on the command line.
  void toggle(std::string names, bool& target, std::string help);

  // The --json switch of a command that prints a report.
  void json(bool& target) { toggle("--json", target, "Print the report as JSON"); }

  template <typename T>
  void choice(std::string names, T& target, std::vector<std::pair<std::string, T>> options,
              std::string help) {
    Flag flag{.names = std::move(names), .help = std::move(help)};
    std::vector<std::string> words;
    for (const auto& [word, option] : options) {
      flag.value_name += (words.empty() ? "" : "|") + word;
      if (option == target) flag.default_text = word;
      words.push_back(word);
    }
    flag.set = [&target, options, words](const std::string& text) {
      target = options[parse_choice(text, words)].second;
    };
    add(std::move(flag));
  }

  // A word on the command line with no flag before it. It may be absent.
  void operand(std::string value_name, std::string& target, std::string help);

  void add(Flag flag);

  // Whether a flag of this name has been declared.
  bool has(std::string_view name) const;

  // For the setter of a flag that is another way to say `name`.
  void set(std::string_view name, const std::string& text) const;

  // Reads another program's variable too. Of two for one flag, the first that is borrowed counts.
  void borrow(Variable variable) { variables_.push_back(std::move(variable)); }
  bool borrows(std::string_view variable) const;

  // A flag that `declare` adds, if it is given though `applies` turns out false, gets a notice that
  // ends with `otherwise`.
  void only_if(const std::function<bool()>& applies, const std::string& otherwise,
               const std::function<void()>& declare);

  // Lets the config file have a table for each model, which `parse` puts in `target`.
  void model_tables(std::vector<ModelTable>& target) { model_tables_ = &target; }

  void default_log_level(std::string level) { log_level_ = std::move(level); }

  // For a setter that accepts what it will not do. `parse` logs each line once.
  void notice(const std::string& line);

  // Throws an Error that names the flag, variable or key at fault. Also sets up the log.
  void parse();
  // In place of that, for flags that only a table sets.
  void parse_table(const ModelTable& table);

 private:
  template <typename T>
  static constexpr bool kIsVector = requires(T items) { items.emplace_back(); };

  static void assign(std::string& target, const std::string& text) { target = text; }
  static void assign(std::filesystem::path& target, const std::string& text) {
    target = parse_path(text);
  }
  template <std::integral T>
  static void assign(T& target, const std::string& text) {
    target = static_cast<T>(parse_integer(text, std::numeric_limits<T>::min(),
                                          std::in_range<int64_t>(std::numeric_limits<T>::max())
                                              ? std::numeric_limits<T>::max()
                                              : INT64_MAX));
  }
  template <std::floating_point T>
  static void assign(T& target, const std::string& text) {
    target = static_cast<T>(parse_real(text));
  }
  template <typename T>
  static void assign(std::optional<T>& target, const std::string& text) {
    assign(target.emplace(), text);
  }
  template <typename T>
  static void assign(std::vector<T>& target, const std::string& text) {
    assign(target.emplace_back(), text);
  }

  template <typename T>
  static std::string describe_default(const T& target) {
    if constexpr (std::is_arithmetic_v<T>) {
      return target == 0 ? "" : concat(target);
    } else if constexpr (std::is_convertible_v<T, std::string>) {
      return target;
    } else {
      return "";
    }
  }

  std::string command_;
  std::string summary_;
  std::vector<std::string> arguments_;
  std::string group_ = "Options";
  std::string log_level_ = "info";
  bool log_json_ = false;
  std::filesystem::path config_;
  std::vector<std::string> examples_;
  std::string epilogue_;
  std::vector<Flag> flags_;
  std::vector<ModelTable>* model_tables_ = nullptr;
  std::vector<Variable> variables_;
  std::vector<std::string> notices_;
};

}  // namespace shoal::cli
