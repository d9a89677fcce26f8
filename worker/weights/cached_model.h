#pragma once

#include <cstdint>
#include <filesystem>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/disk_file.h"
#include "worker/weights/cache_record.h"
#include "worker/weights/cache_space.h"
#include "worker/weights/offer.h"

namespace shoal::worker {

class NoRoom : public Error {
 public:
  NoRoom(const std::string& cause, uint64_t room) : Error(cause), room_bytes(room) {}

  uint64_t room_bytes;  // less than was needed
};

// Where the cache in `cache_dir` keeps the offered model.
std::filesystem::path cached_model_folder(const std::filesystem::path& cache_dir,
                                          const Offer& offer);

// A sparse copy of a model in the cache: the files have their true sizes, and holes wherever no
// worker needed the bytes. Each object is for one thread, but any number of them, in any processes,
// may fill one copy at once, since they all write the same bytes. What writes may throw DiskFull.
class CachedModel {
 public:
  // Moves the worker's `pin`, which must outlive this, to the copy. It checks the chunks of the
  // headers, and all the others too if `suspect` or if something else has written to the files.
  CachedModel(std::filesystem::path folder, uint64_t cache_size, Pin& pin, const Offer& offer,
              bool suspect, const weights::StopCheck& check_stop);

  const std::filesystem::path& folder() const { return folder_; }
  std::span<const DiskFile> parts() const { return parts_; }
  // As of the last commit, less those that were found damaged.
  const std::vector<CacheRecord::Chunk>& chunks() const { return record_.chunks; }
  weights::ByteRanges present() const { return record_.present(); }

  // The room that `needed` would take, beyond what this copy has.
  uint64_t bytes_to_come(const weights::ByteRanges& needed) const;

  // Makes room for `needed`, at the cost of other models and then of this one's other bytes, but
  // not of those `in_use`. Returns false if only they are in the way, and throws NoRoom if it would
  // not fit even so. Neither removes anything. It leaves `spare_bytes` for another model to take.
  bool reserve(const weights::ByteRanges& needed, const weights::ByteRanges& in_use,
               uint64_t spare_bytes);

  void write(const CacheRecord::Chunk& chunk, std::string_view data);
  // Makes the chunks written so far survive a crash.
  void commit();

 private:
  void open_parts(const Offer& offer);
  weights::Digest stamp() const;
  void drop_damaged_chunks(const weights::ByteRanges& among, const weights::StopCheck& check_stop);
  void close_files_to_others() const;
  void reload_record();
  [[noreturn]] void refuse(const weights::ByteRanges& needed, uint64_t missing_bytes) const;
  void keep_only(const weights::ByteRanges& kept);
  void save();

  std::filesystem::path folder_;
  uint64_t cache_size_;
  Pin& pin_;
  std::vector<DiskFile> parts_;
  CacheRecord record_;
  std::set<weights::ByteRange> damaged_;  // chunks that the stored record may still list
  std::vector<CacheRecord::Chunk> uncommitted_;
};

}  // namespace shoal::worker
