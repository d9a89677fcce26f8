#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace shoal::cli {

// One key of a config file, with its value as it would be typed on the command line.
struct ConfigEntry {
  std::string key;
  std::vector<std::string> values;  // one, or an array's items
  std::string origin;               // the file and the line
};

// A table [models.NAME].
struct ModelTable {
  std::string name;
  std::string origin;
  std::vector<ConfigEntry> entries;
};

struct ConfigFile {
  std::vector<ConfigEntry> entries;  // at the top
  std::vector<ModelTable> models;    // in the file's order
};

// Of TOML. Throws an Error that names the file and the line.
ConfigFile read_config_file(const std::filesystem::path& path);

}  // namespace shoal::cli
