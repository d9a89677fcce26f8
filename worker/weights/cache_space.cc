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

struct Survey {
  uint64_t written = 0;  // by all models
  uint64_t pinned = 0;   // by the others that are in use
  std::vector<Evictable> evictable;
};

// Also removes what a crash left without a record.
Survey survey_beside(const fs::path& own_folder) {
  Survey survey;
  for (const fs::directory_entry& entry : fs::directory_iterator(own_folder.parent_path())) {
    const fs::path& folder = entry.path();
    if (!fs::exists(folder / kPinFile)) continue;
    const std::optional<CacheRecord> record = CacheRecord::load(folder);
    if (record) survey.written += record->present().bytes();
    if (folder == own_folder) continue;
    const uint64_t bytes = record ? record->reserved.bytes() : 0;
    if (is_pinned(folder)) {
      survey.pinned += bytes;
    } else if (record) {
      survey.evictable.push_back({folder, bytes, fs::last_write_time(folder / kPinFile)});
    } else {
      fs::remove_all(folder);
    }
  }
  return survey;
}

}  // namespace

DiskFile lock_cache(const fs::path& root) {
  DiskFile file(root / "lock", DiskFile::Mode::kWrite);
  file.lock(DiskFile::Lock::kExclusive);
  return file;
}

DiskFile pin_model(const fs::path& folder) {
  DiskFile file(folder / kPinFile, DiskFile::Mode::kWrite);
  file.lock(DiskFile::Lock::kShared);
  fs::last_write_time(file.path(), fs::file_time_type::clock::now());
  return file;
}

bool is_pinned(const fs::path& folder) {
  return !DiskFile(folder / kPinFile, DiskFile::Mode::kWrite).try_lock(DiskFile::Lock::kExclusive);
}

uint64_t make_room(const fs::path& folder, uint64_t bytes, uint64_t cache_size) {
  Survey survey = survey_beside(folder);
  const uint64_t disk = survey.written + fs::space(folder.parent_path()).available;
  const uint64_t limit = cache_size == 0 ? disk / 5 * 4 : std::min(cache_size, disk);
  uint64_t kept = survey.pinned + bytes;
  if (kept > limit) return kept - limit;

  std::ranges::sort(survey.evictable, std::greater(), &Evictable::last_used);
  for (const Evictable& model : survey.evictable) {
    kept += model.bytes;
    if (kept <= limit) continue;
    spdlog::info("evicting {} to make room", model.folder.string());
    fs::remove_all(model.folder);
  }
  return 0;
}

}  // namespace shoal::worker
