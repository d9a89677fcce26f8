#include "cli/flags/text_file.h"

#include <unistd.h>

#include <fstream>
#include <iterator>
#include <system_error>
#include <utility>

#include "engine/base/error.h"

namespace shoal::cli {

std::string as_text(std::string bytes, std::string_view what) {
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
    fail(what, " is in UTF-16; save it as UTF-8");
  }
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (bytes.starts_with(kByteOrderMark)) bytes.erase(0, kByteOrderMark.size());
  return bytes;
}

std::string read_text_file(const std::filesystem::path& path, std::string_view what) {
  if (std::filesystem::is_directory(path)) fail(what, " ", path.string(), " is a folder");
  std::ifstream file(path, std::ios::binary);
  if (!file) fail_with_errno("cannot open ", what, " ", path.string());
  std::string bytes(std::istreambuf_iterator<char>(file), {});
  // Opening /dev/stdin reads a file afresh. Keys that came that way must not be read again as a
  // question, so standard input is used up, as a pipe would be.
  std::error_code unknown;
  if (std::filesystem::equivalent(path, "/dev/stdin", unknown)) lseek(STDIN_FILENO, 0, SEEK_END);
  return as_text(std::move(bytes), concat(what, " ", path.string()));
}

}  // namespace shoal::cli
