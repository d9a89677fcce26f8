#include "cli/flags/config_file.h"

#include <toml++/toml.h>

#include "cli/flags/text_file.h"
#include "engine/base/error.h"

namespace shoal::cli {
namespace {

std::string scalar_text(const toml::node& node, const ConfigEntry& entry) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* integer = node.as_integer()) return concat(integer->get());
  if (const auto* real = node.as_floating_point()) return concat(*real);
  if (const auto* truth = node.as_boolean()) return truth->get() ? "true" : "false";
  fail(entry.origin, ": '", entry.key, "' is a ", node.type(),
       "; the file takes only top-level keys, with strings, numbers, booleans or arrays of them");
}

}  // namespace

std::vector<ConfigEntry> read_config_file(const std::filesystem::path& path) {
  const auto origin = [&](const toml::source_region& source) {
    return concat(path.string(), " line ", source.begin.line);
  };
  toml::table table;
  try {
    table = toml::parse(read_text_file(path, "the config file"));
  } catch (const toml::parse_error& error) {
    fail(origin(error.source()), ": not valid TOML: ", error.description(),
         R"( (a line looks like name = "text" or name = 8))");
  }

  std::vector<ConfigEntry> entries;
  for (const auto& [key, node] : table) {
    ConfigEntry& entry = entries.emplace_back(
        ConfigEntry{.key = std::string(key.str()), .origin = origin(node.source())});
    if (const toml::array* items = node.as_array()) {
      for (const toml::node& item : *items) entry.values.push_back(scalar_text(item, entry));
    } else {
      entry.values.push_back(scalar_text(node, entry));
    }
  }
  return entries;
}

}  // namespace shoal::cli
