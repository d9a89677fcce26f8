#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

namespace shoal {

// A file mapped read-only for as long as the object lives. Any thread may read it.
class MappedFile {
 public:
  explicit MappedFile(std::filesystem::path path);
  ~MappedFile();
  MappedFile(MappedFile&& other) noexcept;
  MappedFile& operator=(MappedFile&&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::span<const std::byte> bytes() const { return bytes_; }

  // Takes the pages around `range` out of this process's resident memory. They stay readable.
  void release(std::span<const std::byte> range) const;

 private:
  std::filesystem::path path_;
  std::span<const std::byte> bytes_;
};

}  // namespace shoal
