// Reading, writing and locking files, with errors that name them.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "engine/base/error.h"
#include "engine/base/file_descriptor.h"

namespace shoal {

// Permissions of a new file, before the umask.
inline constexpr mode_t kForAnyone = 0666;
inline constexpr mode_t kForOwner = 0600;

// A write failed for lack of space or of quota.
class DiskFull : public Error {
 public:
  using Error::Error;
};

// An open file. Every call gives its own offset, so any thread may call.
class DiskFile {
 public:
  // Opening to write makes the file, and its folder, if need be.
  enum class Mode : uint8_t { kRead, kWrite };
  enum class Lock : uint8_t { kShared, kExclusive };

  DiskFile(std::filesystem::path path, Mode mode, mode_t permissions = kForAnyone);
  // Of a file that is open already; `path` is for messages.
  DiskFile(std::filesystem::path path, FileDescriptor descriptor);

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return descriptor_.get(); }
  struct stat status() const;
  uint64_t size() const { return static_cast<uint64_t>(status().st_size); }

  void read(uint64_t offset, std::span<char> bytes) const;
  void write(uint64_t offset, std::string_view bytes) const;
  void resize(uint64_t size) const;
  // Returns once all that was written would survive a power cut.
  void sync() const;

  // Advisory, as flock(2): held until this object is destroyed or the process dies.
  void lock(Lock kind) const;
  bool try_lock(Lock kind) const;

 private:
  std::filesystem::path path_;
  FileDescriptor descriptor_;
};

// As `fail_with_errno`, but it throws DiskFull if that is the cause.
[[noreturn]] void fail_to_write(const std::filesystem::path& path);

void make_folder_for(const std::filesystem::path& file);

// Takes from a file or a folder all permissions but its owner's. False if some are left, as on a
// file system that keeps none.
bool close_to_others(const std::filesystem::path& path);

// Nothing, unless `path` is a file that can be read.
std::optional<std::string> read_whole_file(const std::filesystem::path& path);

// $XDG_CACHE_HOME, or ~/.cache.
std::filesystem::path user_cache_dir();

}  // namespace shoal
