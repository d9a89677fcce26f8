#pragma once

#include <filesystem>
#include <string_view>

#include "engine/model/summary.h"

namespace shoal::hub {

// Whether `read_sentence_modules` may read the file at this path within a repository.
bool is_sentence_module_file(std::string_view path);

// How a checkpoint for sentence-transformers makes one row of a text; kNone for any other. Throws
// an Error for a module that would change that row, and that Shoal lacks.
Summary read_sentence_modules(const std::filesystem::path& folder);

}  // namespace shoal::hub
