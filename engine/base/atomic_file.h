#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "engine/base/disk_file.h"

namespace shoal {

// A file that takes its name only once it is complete. Until then it has none at all, where
// the file system allows, so that even a killed process leaves nothing behind.
class AtomicFile {
 public:
  // Throws DiskFull at once if the disk has no room for `size` bytes.
  AtomicFile(const std::filesystem::path& path, uint64_t size, mode_t permissions = kForAnyone);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  // Any thread may call.
  void write(uint64_t offset, std::span<const std::byte> bytes) const {
    file_.write(offset, {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  }

  // Replaces whatever had the name.
  void commit();

 private:
  std::string scratch_path_;
  DiskFile file_;
};

// Readers see the old contents or the new, even after a crash. Makes the folder if need be.
void replace_file(const std::filesystem::path& path, std::string_view contents,
                  mode_t permissions = kForAnyone);

}  // namespace shoal
