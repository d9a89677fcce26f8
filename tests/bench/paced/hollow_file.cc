#include "tests/bench/paced/hollow_file.h"

#include <unistd.h>

#include <cerrno>
#include <string>

#include "engine/base/atomic_file.h"
#include "engine/base/numbers.h"
#include "proto/wire/weights/cache_dir.h"
#include "proto/wire/weights/digest.h"
#include "proto/wire/weights/part_files.h"

namespace shoal::paced {
namespace {

bool is_in_last_hole(int descriptor, off_t offset) {
  struct stat status{};
  return fstat(descriptor, &status) == 0 && offset < status.st_size &&
         lseek(descriptor, offset, SEEK_DATA) < 0 && errno == ENXIO;
}

}  // namespace

void remember_fingerprint(const gguf::File& model, const std::filesystem::path& cache_dir) {
  // A file system may store the header in blocks, or in pages, as large as this.
  constexpr uint64_t kLargestBlock = 2 << 20;
  const DiskFile file = std::move(weights::open_parts_of(model).front());
  std::string header(round_up(model.parts().front().data_offset, kLargestBlock), '\0');
  if (!is_in_last_hole(file.descriptor(), std::ssize(header))) {
    fail(file.path().string(), " is not hollow");
  }
  file.read(0, header);
  const std::filesystem::path folder = cache_dir / weights::kDigestFolder;
  weights::make_private_folder(folder);
  replace_file(folder / weights::identity_of(file).hex(), weights::Digest::of(header).view(),
               kForOwner);
}

}  // namespace shoal::paced

// The linker sends this program's calls of pread here. The worker loads its share as ever, but
// what lies in the hole is not copied out for a device that would drop it.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" ssize_t __real_pread(int descriptor, void* to, size_t bytes, off_t offset);
extern "C" ssize_t __wrap_pread(int descriptor, void* to, size_t bytes, off_t offset) {
  if (shoal::paced::is_in_last_hole(descriptor, offset)) return static_cast<ssize_t>(bytes);
  return __real_pread(descriptor, to, bytes, offset);
}
// NOLINTEND(readability-identifier-naming)
