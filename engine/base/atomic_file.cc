#include "engine/base/atomic_file.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cstdio>
#include <random>

#include "engine/base/error.h"
#include "engine/base/size_text.h"

namespace shoal {
namespace {

namespace fs = std::filesystem;

FileDescriptor open_temporary(const fs::path& path, const std::string& scratch_path, uint64_t size,
                              mode_t permissions) {
  std::error_code left_to_open;
  const fs::file_status status = fs::status(path, left_to_open);
  if (fs::exists(status) && !fs::is_regular_file(status)) {
    fail("cannot write ", path.string(), ": it is ",
         fs::is_directory(status) ? "a folder" : "not a plain file");
  }
  const fs::path folder = fs::absolute(path).parent_path();
  // Some network file systems give no sizes.
  if (struct statvfs disk{}; statvfs(folder.c_str(), &disk) == 0 && disk.f_blocks != 0) {
    const double room = static_cast<double>(disk.f_bfree) * static_cast<double>(disk.f_frsize);
    if (room < static_cast<double>(size)) {
      throw DiskFull(concat("cannot write ", path.string(), ": it takes ",
                            size_text(static_cast<double>(size)), ", and the disk has ",
                            size_text(room), " free"));
    }
  }
  int file = open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, permissions);
  if (file < 0) {
    file = open(scratch_path.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, permissions);
  }
  if (file < 0) fail_to_write(path);
  return FileDescriptor(file);
}

}  // namespace

AtomicFile::AtomicFile(const fs::path& path, uint64_t size, mode_t permissions)
    : scratch_path_(concat(path.string(), ".partial-", std::random_device()())),
      file_(path, open_temporary(path, scratch_path_, size, permissions)) {}

AtomicFile::~AtomicFile() { unlink(scratch_path_.c_str()); }

void AtomicFile::commit() {
  file_.sync();
  const std::string self = concat("/proc/self/fd/", file_.descriptor());
  const char* scratch = scratch_path_.c_str();
  const bool named = access(scratch, F_OK) == 0 ||
                     linkat(AT_FDCWD, self.c_str(), AT_FDCWD, scratch, AT_SYMLINK_FOLLOW) == 0;
  if (!named || std::rename(scratch, file_.path().c_str()) != 0) fail_to_write(file_.path());
}

void replace_file(const fs::path& path, std::string_view contents, mode_t permissions) {
  make_folder_for(path);
  AtomicFile file(path, contents.size(), permissions);
  file.write(0, std::as_bytes(std::span(contents)));
  file.commit();
}

}  // namespace shoal
