#include "cli/config_file.h"

#include <toml++/toml.h>

#include <fstream>
#include <iterator>

#include "engine/base/error.h"

namespace shoal::cli {
namespace {

// Not mapped, so that a pipe such as <(command) works too.
std::string read_text(const std::filesystem::path& path) {
  if (std::filesystem::is_directory(path)) fail("the config file ", path.string(), " is a folder");
  std::ifstream file(path, std::ios::binary);
  if (!file) fail_with_errno("cannot open the config file ", path.string());
  std::string text(std::istreambuf_iterator<char>(file), {});
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    fail("the config file ", path.string(), " is in UTF-16; save it as UTF-8");
  }
  return text;
}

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
    table = toml::parse(read_text(path));
  } catch (const toml::parse_error& error) {
    fail(origin(error.source()), ": not valid TOML (text needs quotes): ", error.description());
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
