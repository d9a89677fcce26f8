#include "engine/base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/file_descriptor.h"
#include "engine/base/numbers.h"

namespace shoal {

MappedFile::MappedFile(std::filesystem::path path) : path_(std::move(path)) {
  // Opening a FIFO would otherwise wait for a writer.
  const FileDescriptor file(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) fail_with_errno("cannot open ", path_.string());
  if (!S_ISREG(status.st_mode)) {
    fail(path_.string(), S_ISDIR(status.st_mode) ? " is a folder," : " is", " not a file");
  }
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return;
  void* address = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.get(), 0);
  if (address == MAP_FAILED) fail_with_errno("cannot map ", path_.string());
  bytes_ = {static_cast<const std::byte*>(address), size};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

MappedFile::MappedFile(MappedFile&& other) noexcept
    : path_(std::move(other.path_)), bytes_(std::exchange(other.bytes_, {})) {}

void MappedFile::release(std::span<const std::byte> range) const {
  // A fault maps its neighbours too, up to a huge page of them.
  constexpr size_t kGranule = 2 << 20;
  const auto offset = static_cast<size_t>(range.data() - bytes_.data());
  const size_t begin = offset / kGranule * kGranule;
  const size_t end = std::min(round_up(offset + range.size(), kGranule), bytes_.size());
  madvise(const_cast<std::byte*>(bytes_.data()) + begin, end - begin, MADV_DONTNEED);
}

}  // namespace shoal
