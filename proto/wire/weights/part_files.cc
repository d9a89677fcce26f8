#include "proto/wire/weights/part_files.h"

#include <algorithm>
#include <cstring>
#include <string>

namespace shoal::weights {
namespace {

bool is_as_opened(const DiskFile& file, const gguf::File::Part& part) {
  const std::span<const std::byte> mapped = part.mapping.bytes();
  if (file.size() != mapped.size()) return false;
  std::string header(std::min<uint64_t>(part.data_offset, mapped.size()), '\0');
  file.read(0, header);
  return std::memcmp(header.data(), mapped.data(), header.size()) == 0;
}

}  // namespace

std::vector<DiskFile> open_parts_of(const gguf::File& file) {
  std::vector<DiskFile> parts;
  for (const gguf::File::Part& part : file.parts()) {
    const DiskFile& opened =
        parts.emplace_back(std::filesystem::absolute(part.mapping.path()), DiskFile::Mode::kRead);
    if (!is_as_opened(opened, part))
      fail(opened.path().string(), " changed as it was being opened");
  }
  return parts;
}

}  // namespace shoal::weights
