// What Shoal has put into the Hugging Face cache, and taking it out again.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace shoal::hub {

// Files that are of use only together.
struct CachedFiles {
  enum class Kind : uint8_t { kGguf, kConversion, kSafetensors, kUnfinished };

  Kind kind = Kind::kGguf;
  std::string repository;
  std::string label;  // after the colon: a file's path, a quantization, or the kind's name
  std::filesystem::path folder;              // the repository's
  std::vector<std::filesystem::path> paths;  // files, and links to blobs, of every revision

  std::string name() const { return repository + ':' + label; }
  uint64_t bytes() const;
  // Whether any process has one of them open. It may say no for files that are another user's.
  bool is_in_use() const;
};

// In order of their names. The cache is shared with other programs, so safetensors are among them
// only where they have been converted.
std::vector<CachedFiles> list_downloads(const std::filesystem::path& cache);

// Those that OWNER/REPO[:LABEL] may mean. A label may also be a quantization, as -hf takes it, and
// with none it means the repository's models.
std::vector<const CachedFiles*> find_downloads(std::span<const CachedFiles> all,
                                               const std::string& name);

// Returns the bytes that were freed. A blob that another file links to stays.
uint64_t remove_download(const CachedFiles& files);

}  // namespace shoal::hub
