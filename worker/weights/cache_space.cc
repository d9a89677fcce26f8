#include "worker/weights/cache_space.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <vector>

#include "worker/weights/cache_record.h"

namespace shoal::worker {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPinFile = "pin";

struct Evictable {
  fs::path folder;
  uint64_t bytes;
  fs::file_time_type last_used;
};

struct OtherModels {
  uint64_t pinned_bytes = 0;
  std::vector<Evictable> evictable;
};

DiskFile open_pin(const fs::path& folder) {
  return {folder / kPinFile, DiskFile::Mode::kWrite, kForOwner};
}

// Also removes what a crash or a refusal left without a record.
OtherModels models_beside(const fs::path& own_folder) {
  OtherModels others;
  for (const fs::directory_entry& entry : fs::directory_iterator(own_folder.parent_path())) {
    const fs::path& folder = entry.path();
    if (folder == own_folder || !holds_a_model(folder)) continue;
    const std::optional<CacheRecord> record = CacheRecord::load(folder);
    const uint64_t bytes = record ? record->reserved.bytes() : 0;
    if (is_pinned(folder)) {
      others.pinned_bytes += bytes;
    } else if (record) {
      others.evictable.push_back({folder, bytes, fs::last_write_time(folder / kPinFile)});
    } else {
      fs::remove_all(folder);
    }
  }
  return others;
}

// Keeps some back for what is not weights: records, and the unused ends of blocks.
uint64_t less_overhead(uint64_t bytes) {
  return bytes - std::min(bytes, (32 << 10) + bytes / 1024);
}

// Zero if the disk does not say.
uint64_t free_bytes(fs::path folder) {
  std::error_code error;
  folder = fs::absolute(folder, error);
  while (folder.has_relative_path() && !fs::exists(folder, error)) folder = folder.parent_path();
  const uint64_t available = fs::space(folder, error).available;
  return error ? 0 : available;
}

uint64_t limit_of(const fs::path& root, uint64_t cache_size) {
  const uint64_t disk = bytes_on_disk(root) + free_bytes(root);
  return cache_size == 0 ? disk / 5 * 4 : std::min(cache_size, less_overhead(disk));
}

}  // namespace

uint64_t bytes_on_disk(const fs::path& folder) {
  uint64_t bytes = 0;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error);
       !error && entry != fs::recursive_directory_iterator(); entry.increment(error)) {
    struct stat status{};
    if (lstat(entry->path().c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    bytes += static_cast<uint64_t>(status.st_blocks) * S_BLKSIZE;
  }
  return bytes;
}

uint64_t cache_capacity(const fs::path& root, uint64_t cache_size) {
  return less_overhead(limit_of(root, cache_size));
}

DiskFile lock_cache(const fs::path& root) {
  DiskFile file(root / "lock", DiskFile::Mode::kWrite, kForOwner);
  file.lock(DiskFile::Lock::kExclusive);
  return file;
}

bool holds_a_model(const fs::path& folder) { return fs::exists(folder / kPinFile); }

bool is_pinned(const fs::path& folder) {
  return !open_pin(folder).try_lock(DiskFile::Lock::kExclusive);
}

bool Pin::move_to(const fs::path& folder) {
  file_.reset();
  const bool shared = is_pinned(folder);
  file_ = open_pin(folder);
  file_->lock(DiskFile::Lock::kShared);
  fs::last_write_time(file_->path(), fs::file_time_type::clock::now());
  return shared;
}

uint64_t shortfall(const fs::path& folder, uint64_t bytes, uint64_t cache_size) {
  const uint64_t kept = models_beside(folder).pinned_bytes + bytes;
  return kept - std::min(kept, limit_of(folder.parent_path(), cache_size));
}

void make_room(const fs::path& folder, uint64_t bytes, uint64_t cache_size) {
  OtherModels others = models_beside(folder);
  const uint64_t limit = limit_of(folder.parent_path(), cache_size);
  uint64_t kept = others.pinned_bytes + bytes;
  std::ranges::sort(others.evictable, std::greater(), &Evictable::last_used);
  for (const Evictable& model : others.evictable) {
    kept += model.bytes;
    if (kept <= limit) continue;
    spdlog::info("evicting {} to make room", model.folder.string());
    fs::remove_all(model.folder);
  }
}

}  // namespace shoal::worker
