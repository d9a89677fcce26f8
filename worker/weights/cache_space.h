// Keeping the cache of weights within its size. Its root has a folder for each model. A
// `cache_size` of zero stands for four fifths of what the disk could give.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "engine/base/disk_file.h"

namespace shoal::worker {

// The disk space that the files in and under `folder` take.
uint64_t bytes_on_disk(const std::filesystem::path& folder);

// The most weights that the cache could hold, were nothing in it kept. It allows for the blocks at
// the ends of a share's runs of bytes, which are only partly used.
uint64_t cache_capacity(const std::filesystem::path& root, uint64_t cache_size);

// Held, by any thread or process, to change a record or to add or remove a model. All that follows
// needs it.
[[nodiscard]] DiskFile lock_cache(const std::filesystem::path& root);

// Keeps one model that a worker uses from eviction. To destroy it needs no lock.
class Pin {
 public:
  // Lets go of any other, and marks this one as used just now. Returns whether another worker has
  // pinned it too.
  bool move_to(const std::filesystem::path& folder);

 private:
  std::optional<DiskFile> file_;
};

// Whether a worker has made this folder of the cache.
bool holds_a_model(const std::filesystem::path& folder);

// Whether a worker keeps the model in `folder` from eviction.
bool is_pinned(const std::filesystem::path& folder);

// By how much the model in `folder` could not take `bytes` in all, even after evictions.
uint64_t shortfall(const std::filesystem::path& folder, uint64_t bytes, uint64_t cache_size);

// Evicts other models, least recently used first, until it may take them.
void make_room(const std::filesystem::path& folder, uint64_t bytes, uint64_t cache_size);

}  // namespace shoal::worker
