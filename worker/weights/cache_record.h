// What a cached copy of a model holds. docs/models.md describes the stored form.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "proto/wire/weights/byte_ranges.h"
#include "proto/wire/weights/digest.h"

namespace shoal::worker {

struct CacheRecord {
  struct Chunk {
    weights::ByteRange range;
    weights::Digest digest;
  };

  // The state of the files when the chunks were last known to be right.
  weights::Digest stamp;
  // The disk blocks that count against the cache's size: written, or promised to a transfer.
  weights::ByteRanges reserved;
  // Each has reached the disk.
  std::vector<Chunk> chunks;

  weights::ByteRanges present() const;

  // Nothing if the record is absent or damaged.
  static std::optional<CacheRecord> load(const std::filesystem::path& model_folder);
  void save(const std::filesystem::path& model_folder) const;
};

}  // namespace shoal::worker
