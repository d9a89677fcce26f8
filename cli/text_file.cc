#include "cli/text_file.h"

#include <fstream>
#include <iterator>

#include "engine/base/error.h"

namespace shoal::cli {

std::string read_text_file(const std::filesystem::path& path, std::string_view what) {
  if (std::filesystem::is_directory(path)) fail(what, " ", path.string(), " is a folder");
  std::ifstream file(path, std::ios::binary);
  if (!file) fail_with_errno("cannot open ", what, " ", path.string());
  std::string text(std::istreambuf_iterator<char>(file), {});
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    fail(what, " ", path.string(), " is in UTF-16; save it as UTF-8");
  }
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return text;
}

}  // namespace shoal::cli
