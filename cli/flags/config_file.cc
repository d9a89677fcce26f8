#include "cli/flags/config_file.h"

#include <toml++/toml.h>
#include <map>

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
       "; the file takes only top-level keys and [models.NAME] tables, with strings, numbers, "
       "booleans or arrays of them");
}

}  // namespace

ConfigFile read_config_file(const std::filesystem::path& path) {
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

  const auto entry_of = [&](const toml::key& key, const toml::node& node) {
    ConfigEntry entry;
    entry.key = key.str();
    entry.origin = origin(node.source());
    if (const toml::array* items = node.as_array()) {
      for (const toml::node& item : *items) entry.values.push_back(scalar_text(item, entry));
    } else {
      entry.values.push_back(scalar_text(node, entry));
    }
    return entry;
  };

  ConfigFile file;
  std::multimap<toml::source_position, ModelTable> models;
  for (const auto& [key, node] : table) {
    if (key != "models" || !node.is_table()) {
      file.entries.push_back(entry_of(key, node));
      continue;
    }
    for (const auto& [name, settings] : *node.as_table()) {
      ModelTable model{std::string(name.str()), origin(name.source())};
      if (!settings.is_table()) fail(model.origin, ": a model's keys go under [models.NAME]");
      for (const auto& [own_key, value] : *settings.as_table()) {
        if (value.is_table()) {
          fail(model.origin, ": a name with a dot needs quotes, as in [models.\"", model.name, '.',
               own_key.str(), "\"]");
        }
        model.entries.push_back(entry_of(own_key, value));
      }
      models.emplace(name.source().begin, std::move(model));
    }
  }
  for (auto& [place, model] : models) file.models.push_back(std::move(model));
  return file;
}

}  // namespace shoal::cli
