#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "engine/base/disk_file.h"
#include "worker/weights/cache_record.h"
#include "worker/weights/offer.h"

namespace shoal::worker {

// A sparse copy of a model in the cache: the files have their true sizes, and holes wherever no
// worker needed the bytes. Pinned while this lives. Each object is for one thread, but any number
// of them, in any processes, may fill one copy at once, since they all write the same bytes.
class CachedModel {
 public:
  // Reserves room for all that the offer needs, or throws.
  CachedModel(const std::filesystem::path& cache_dir, uint64_t cache_size, const Offer& offer,
              const weights::StopCheck& check_stop);

  const std::filesystem::path& first_part() const { return parts_.front().path(); }
  // As of the last commit.
  const weights::ByteRanges& present() const { return present_; }

  void write(const CacheRecord::Chunk& chunk, std::string_view data);
  // Makes the chunks written so far survive a crash.
  void commit();

 private:
  void open_parts(const Offer& offer);
  weights::Digest stamp() const;
  void drop_damaged_chunks(CacheRecord& record, const weights::StopCheck& check_stop) const;
  void keep_only(CacheRecord& record, const weights::ByteRanges& needed) const;
  void save(CacheRecord& record);

  std::filesystem::path folder_;
  std::optional<DiskFile> pin_;
  std::vector<DiskFile> parts_;
  weights::ByteRanges present_;
  std::vector<CacheRecord::Chunk> uncommitted_;
};

}  // namespace shoal::worker
