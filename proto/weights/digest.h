// Telling files apart by their contents, without reading a large one twice.
#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "engine/base/disk_file.h"

namespace shoal::weights {

// XXH3-128, big-endian. It runs at the speed of memory, and guards against accidents, not against
// forgery: who may talk to a worker is for the channel to decide.
struct Digest {
  std::array<char, 16> bytes{};

  static Digest of(std::string_view data);
  std::string_view view() const { return {bytes.data(), bytes.size()}; }
  std::string hex() const;
  bool operator==(const Digest&) const = default;
};

// Called often during long work, which it ends by throwing.
using StopCheck = std::function<void()>;

// Stands for one state of one file: any write changes it, even if the old time is put back.
Digest identity_of(const DiskFile& file);

// The digest of all of `file`, remembered by its identity under `cache_dir` if that is writable.
Digest content_digest(const DiskFile& file, const std::filesystem::path& cache_dir,
                      const StopCheck& check_stop);

// `chosen`, or the default if that is empty.
std::filesystem::path cache_dir_or_default(const std::filesystem::path& chosen);

}  // namespace shoal::weights
