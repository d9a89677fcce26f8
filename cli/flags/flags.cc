#include "cli/flags/flags.h"

#include <algorithm>
#include <cstddef>
#include <iostream>
#include <span>

#include "cli/flags/flag_sources.h"
#include "cli/flags/help_text.h"
#include "cli/terminal/logging.h"
#include "engine/base/join.h"

namespace shoal::cli {
namespace {

using Flag = Flags::Flag;

void apply_value(const Flag& flag, const std::string& value) {
  if (flag.kind != Flags::Kind::kList) return flag.set(value);
  // An unset shell variable must not pass for "no keys" or "no workers".
  const std::vector<std::string> items = split_list(value);
  if (items.empty()) fail("the value is empty");
  for (const std::string& item : items) flag.set(item);
}

void apply_setting(const Setting& setting) {
  try {
    for (const std::string& value : setting.values) {
      apply_value(*setting.flag, setting.negated ? negate_switch(value) : value);
    }
  } catch (const Error& error) {
    fail(setting.origin, ": ", error.what());
  }
}

// `stronger`, and before them those of `weaker` whose flags they leave unset. Applied in that
// order, the stronger source also wins where two flags have one target, as -v and --log-level do.
Settings overlay(Settings weaker, const Settings& stronger) {
  std::erase_if(weaker, [&](const Setting& setting) { return sets(stronger, setting.flag); });
  weaker.insert(weaker.end(), stronger.begin(), stronger.end());
  return weaker;
}

// Why the setting changes nothing; empty if it does, or if that goes without saying.
std::string why_idle(const Setting& setting) {
  const Flag& flag = *setting.flag;
  // The environment serves every command, so it may well hold more than this one needs.
  if (flag.applies && !flag.applies() && !setting.from_environment) return flag.otherwise;
  return flag.idle_because;
}

}  // namespace

Flags::Flags(std::string command, std::string summary, std::vector<std::string> arguments)
    : command_(std::move(command)),
      summary_(std::move(summary)),
      arguments_(std::move(arguments)) {}

void Flags::count(std::string names, uint32_t& target, uint32_t least, std::string help) {
  add({.names = std::move(names),
       .value_name = "N",
       .help = std::move(help),
       .default_text = describe_default(target),
       .set = [&target, least](const std::string& text) {
         const bool automatic = least == 0 && text == "-1";
         target = automatic ? 0 : static_cast<uint32_t>(parse_integer(text, least, INT32_MAX));
       }});
}

void Flags::size(std::string names, uint64_t& target, std::string help) {
  add({.names = std::move(names),
       .value_name = "SIZE",
       .help = std::move(help),
       .set = [&target](const std::string& text) { target = parse_size(text); }});
}

void Flags::toggle(std::string names, bool& target, std::string help) {
  add({.kind = Kind::kSwitch,
       .names = std::move(names),
       .help = std::move(help),
       .set = [&target](const std::string& text) { target = parse_switch(text); }});
}

void Flags::operand(std::string value_name, std::string& target, std::string help) {
  add({.kind = Kind::kOperand,
       .value_name = std::move(value_name),
       .help = std::move(help),
       .set = [&target](const std::string& text) { target = text; }});
}

void Flags::add(Flag flag) {
  flag.group = group_;
  flags_.push_back(std::move(flag));
}

void Flags::only_if(const std::function<bool()>& applies, const std::string& otherwise,
                    const std::function<void()>& declare) {
  const size_t first = flags_.size();
  declare();
  for (Flag& flag : std::span(flags_).subspan(first)) {
    flag.applies = applies;
    flag.otherwise = otherwise;
  }
}

void Flags::notice(const std::string& line) {
  if (std::ranges::find(notices_, line) == notices_.end()) notices_.push_back(line);
}

bool Flags::has(std::string_view name) const { return find_flag(flags_, name).flag != nullptr; }

bool Flags::borrows(std::string_view variable) const {
  return std::ranges::find(variables_, variable, &Variable::name) != variables_.end();
}

void Flags::set(std::string_view name, const std::string& text) const {
  const Flag* flag = find_flag(flags_, name).flag;
  if (flag == nullptr) fail("`", command_, "` has no ", name);
  apply_value(*flag, text);
}

void Flags::parse_table(const ModelTable& table) {
  for (const Setting& setting : read_config(flags_, table.entries, command_))
    apply_setting(setting);
  for (const std::string& text : notices_) log_notice(text);
}

void Flags::parse() {
  group("General");
  choice<std::string>(
      "--log-level", log_level_,
      {{"debug", "debug"}, {"info", "info"}, {"warning", "warning"}, {"error", "error"}},
      "The least that is logged");
  choice<bool>("--log-format", log_json_, {{"text", false}, {"json", true}},
               "How each line of the log is written");
  value("--config", "FILE", config_, "Read flags from a TOML file, such as log-level = \"debug\"");

  const CommandLine line = read_command_line(flags_, arguments_, command_);
  if (line.asks_for_help) {
    std::cout << help_text(command_, summary_, examples_, flags_) << epilogue_;
    throw HelpShown{};
  }
  if (line.asks_for_version) throw VersionAsked{};

  const Settings direct = overlay(read_environment(flags_, own_variables(flags_)), line.settings);
  const auto config = std::ranges::find(direct, find_flag(flags_, "--config").flag, &Setting::flag);
  if (config != direct.end()) apply_setting(*config);
  const ConfigFile file = config_.empty() ? ConfigFile() : read_config_file(config_);
  const Settings filed = read_config(flags_, file.entries, command_);
  if (model_tables_ != nullptr) {
    *model_tables_ = file.models;
  } else if (!file.models.empty()) {
    fail(file.models.front().origin, ": only `shoal serve` takes tables of models");
  }

  const auto is_given = [&](const std::string& name) {
    const Flag* flag = find_flag(flags_, name).flag;
    return sets(direct, flag) || sets(filed, flag);
  };
  std::erase_if(variables_, [&](const Variable& variable) {
    return std::ranges::any_of(split_list(variable.unless), is_given);
  });
  Settings borrowed = read_environment(flags_, variables_);
  std::erase_if(borrowed, [&](const Setting& setting) { return sets(direct, setting.flag); });

  const Settings settings = overlay(overlay(filed, borrowed), direct);
  for (const Setting& setting : settings) apply_setting(setting);
  for (const Setting& setting : settings) {
    const std::string why = why_idle(setting);
    if (!why.empty()) notice(concat(setting.origin, " has no effect: ", why));
  }

  if (log_json_) log_as_json();
  set_log_level(log_level_);
  // Someone may have set them for another program, and forgotten.
  if (!borrowed.empty())
    log_notice("read from the environment: " + join(borrowed, &Setting::origin));
  for (const std::string& text : notices_) log_notice(text);
}

}  // namespace shoal::cli
