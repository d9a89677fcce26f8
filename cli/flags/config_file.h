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

// Reads a TOML file of top-level keys. Throws an Error that names the file and the line.
std::vector<ConfigEntry> read_config_file(const std::filesystem::path& path);

}  // namespace shoal::cli
