#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace shoal::cli {

// The models in and under a folder, by the names that a server gives them: a file's without its
// ending or, if it is the only model in a subfolder, that folder's. It reads no file. Throws an
// Error if the folder cannot be read.
std::map<std::string, std::filesystem::path> models_in(const std::filesystem::path& folder);

}  // namespace shoal::cli
