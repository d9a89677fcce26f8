#include "engine/base/disk_file.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/file.h>

#include <cstdlib>
#include <utility>

namespace shoal {
namespace {

int flock_operation(DiskFile::Lock kind) {
  return kind == DiskFile::Lock::kShared ? LOCK_SH : LOCK_EX;
}

[[noreturn]] void fail_with_code(int code, const std::string& what) {
  const std::string message = concat(what, ": ", std::generic_category().message(code));
  if (code == ENOSPC || code == EDQUOT) throw DiskFull(message);
  throw Error(message);
}

}  // namespace

DiskFile::DiskFile(std::filesystem::path path, Mode mode, mode_t permissions)
    : path_(std::move(path)) {
  if (mode == Mode::kWrite) make_folder_for(path_);
  const int access = mode == Mode::kRead ? O_RDONLY : O_RDWR | O_CREAT;
  descriptor_ = FileDescriptor(open(path_.c_str(), access | O_CLOEXEC, permissions));
  if (const int code = errno; !descriptor_) fail_with_code(code, "cannot open " + path_.string());
}

DiskFile::DiskFile(std::filesystem::path path, FileDescriptor descriptor)
    : path_(std::move(path)), descriptor_(std::move(descriptor)) {}

struct stat DiskFile::status() const {
  struct stat status{};
  if (fstat(descriptor(), &status) != 0) fail_with_errno("cannot examine ", path_.string());
  return status;
}

void DiskFile::read(uint64_t offset, std::span<char> bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        pread(descriptor(), &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done)));
    if (count < 0) fail_with_errno("cannot read ", path_.string());
    if (count == 0) fail(path_.string(), " ends before byte ", offset + bytes.size());
    done += static_cast<size_t>(count);
  }
}

void DiskFile::write(uint64_t offset, std::string_view bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        pwrite(descriptor(), &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done)));
    if (count < 0) fail_to_write(path_);
    done += static_cast<size_t>(count);
  }
}

void DiskFile::resize(uint64_t size) const {
  if (ftruncate(descriptor(), static_cast<off_t>(size)) != 0) {
    fail_with_errno("cannot resize ", path_.string());
  }
}

void DiskFile::sync() const {
  if (fdatasync(descriptor()) != 0) fail_to_write(path_);
}

void DiskFile::lock(Lock kind) const {
  if (TEMP_FAILURE_RETRY(flock(descriptor(), flock_operation(kind))) != 0) {
    fail_with_errno("cannot lock ", path_.string());
  }
}

bool DiskFile::try_lock(Lock kind) const {
  if (flock(descriptor(), flock_operation(kind) | LOCK_NB) == 0) return true;
  if (errno != EWOULDBLOCK) fail_with_errno("cannot lock ", path_.string());
  return false;
}

void fail_to_write(const std::filesystem::path& path) {
  const int code = errno;
  fail_with_code(code, "cannot write " + path.string());
}

void make_folder_for(const std::filesystem::path& file) {
  if (!file.has_parent_path()) return;
  std::error_code error;
  std::filesystem::create_directories(file.parent_path(), error);
  if (error) fail_with_code(error.value(), "cannot make the folder " + file.parent_path().string());
}

bool close_to_others(const std::filesystem::path& path) {
  namespace fs = std::filesystem;
  constexpr fs::perms kOthers = fs::perms::group_all | fs::perms::others_all;
  std::error_code error;
  const auto is_closed = [&] {
    return (fs::status(path, error).permissions() & kOthers) == fs::perms::none;
  };
  // Even a change to the same permissions would give the file a new time of change.
  if (!is_closed()) fs::permissions(path, kOthers, fs::perm_options::remove, error);
  return is_closed();
}

std::optional<std::string> read_whole_file(const std::filesystem::path& path) {
  try {
    const DiskFile file(path, DiskFile::Mode::kRead);
    std::string contents(file.size(), '\0');
    file.read(0, contents);
    return contents;
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::filesystem::path user_cache_dir() {
  if (const char* cache = std::getenv("XDG_CACHE_HOME"); cache && *cache) return cache;
  const char* home = std::getenv("HOME");
  if (!home || !*home) {
    // Services often run without HOME.
    const passwd* user = getpwuid(getuid());
    home = user ? user->pw_dir : "/";
  }
  return std::filesystem::path(home) / ".cache";
}

}  // namespace shoal
