#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace shoal::cli {

// `bytes` without a byte order mark. Throws an Error, which calls them `what`, if they are UTF-16.
std::string as_text(std::string bytes, std::string_view what);

// A small UTF-8 file that someone wrote in an editor, without its byte order mark. It may be a
// pipe. `what` says in an Error what it was wanted for, such as "the config file".
std::string read_text_file(const std::filesystem::path& path, std::string_view what);

}  // namespace shoal::cli
