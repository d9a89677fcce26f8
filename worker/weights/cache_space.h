// Keeping the cache of weights within its size. It has a folder for each model, and every
// function here needs the cache's lock to be held.
#pragma once

#include <cstdint>
#include <filesystem>

#include "engine/base/disk_file.h"

namespace shoal::worker {

// Held, by any thread or process, to change a record or to add or remove a model.
[[nodiscard]] DiskFile lock_cache(const std::filesystem::path& root);

// Marks the model as used just now, and keeps it from eviction while the result lives.
[[nodiscard]] DiskFile pin_model(const std::filesystem::path& folder);
bool is_pinned(const std::filesystem::path& folder);

// Evicts other models, least recently used first, until the one in `folder` may take `bytes` in
// all. If that cannot be, it evicts none and returns by how much it fails; otherwise zero.
// A `cache_size` of zero stands for four fifths of what the disk could give.
uint64_t make_room(const std::filesystem::path& folder, uint64_t bytes, uint64_t cache_size);

}  // namespace shoal::worker
