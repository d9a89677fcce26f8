#include "worker/weights/cached_model.h"

#include <fcntl.h>

#include <iomanip>
#include <string>

#include "engine/base/error.h"
#include "engine/base/numbers.h"
#include "worker/weights/cache_space.h"

namespace shoal::worker {
namespace {

using weights::ByteRange;
using weights::ByteRanges;
using weights::Digest;

constexpr uint64_t kDiskBlock = 4096;

// Nothing that a coordinator sends becomes a path but through this digest.
std::string folder_name(const Offer& offer) {
  std::string description;
  for (size_t part = 0; part < offer.sizes.size(); ++part) {
    description += concat(offer.sizes[part], ' ', offer.digests()[part]);
  }
  return Digest::of(description).hex();
}

std::string part_name(size_t index, size_t count) {
  if (count == 1) return "model.gguf";
  return concat("model-", std::setfill('0'), std::setw(5), index + 1, "-of-", std::setw(5), count,
                ".gguf");
}

uint64_t mebibytes(uint64_t bytes) { return ceil_div(bytes, uint64_t{1} << 20); }

}  // namespace

CachedModel::CachedModel(const std::filesystem::path& cache_dir, uint64_t cache_size,
                         const Offer& offer, const weights::StopCheck& check_stop)
    : folder_(cache_dir / "weights-v1" / folder_name(offer)) {
  const DiskFile lock = lock_cache(folder_.parent_path());
  const bool shared = is_pinned(folder_);
  pin_ = pin_model(folder_);
  open_parts(offer);

  CacheRecord record = CacheRecord::load(folder_).value_or(CacheRecord{});
  if (record.stamp != stamp()) drop_damaged_chunks(record, check_stop);

  const ByteRanges blocks = offer.needed.aligned(kDiskBlock);
  uint64_t shortfall = make_room(folder_, (record.reserved + blocks).bytes(), cache_size);
  if (!shared && (shortfall > 0 || record.chunks.empty())) {
    shortfall = make_room(folder_, blocks.bytes(), cache_size);
    if (shortfall == 0) keep_only(record, offer.needed);
  }
  if (shortfall > 0) {
    fail("the cache in ", cache_dir.string(), " is ", mebibytes(shortfall), " MiB too small for ",
         "this worker's ", mebibytes(blocks.bytes()), " MiB of weights; raise --cache-size, free ",
         "some disk space, or put the model in --model-dir");
  }
  record.reserved = record.reserved + blocks;
  save(record);
}

void CachedModel::open_parts(const Offer& offer) {
  for (size_t index = 0; index < offer.sizes.size(); ++index) {
    const DiskFile& part =
        parts_.emplace_back(folder_ / part_name(index, offer.sizes.size()), DiskFile::Mode::kWrite);
    if (part.size() != offer.sizes[index]) part.resize(offer.sizes[index]);
  }
}

Digest CachedModel::stamp() const {
  std::string identities;
  for (const DiskFile& part : parts_) identities += weights::identity_of(part).view();
  return Digest::of(identities);
}

// Something wrote to the files after the last commit: a transfer that was killed, or worse.
void CachedModel::drop_damaged_chunks(CacheRecord& record,
                                      const weights::StopCheck& check_stop) const {
  std::string data;
  std::erase_if(record.chunks, [&](const CacheRecord::Chunk& chunk) {
    check_stop();
    data.resize(chunk.range.size);
    parts_.at(chunk.range.part).read(chunk.range.offset, data);
    return Digest::of(data) != chunk.digest;
  });
}

// Gives up what only earlier plans needed, and whatever the record does not know of.
void CachedModel::keep_only(CacheRecord& record, const ByteRanges& needed) const {
  std::erase_if(record.chunks,
                [&](const CacheRecord::Chunk& chunk) { return !needed.contains(chunk.range); });
  record.reserved = record.present().aligned(kDiskBlock);
  record.save(folder_);
  for (uint32_t index = 0; index < parts_.size(); ++index) {
    const DiskFile& part = parts_[index];
    const ByteRanges whole({{index, 0, part.size()}});
    for (const ByteRange& hole : whole.aligned(kDiskBlock) - record.reserved) {
      // Where the file system cannot punch holes, the old bytes merely stay.
      fallocate(part.descriptor(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                static_cast<off_t>(hole.offset), static_cast<off_t>(hole.size));
    }
  }
}

void CachedModel::write(const CacheRecord::Chunk& chunk, std::string_view data) {
  const DiskFile& part = parts_[chunk.range.part];
  part.write(chunk.range.offset, data);
  // Starts the disk now, so that a commit finds little to wait for.
  sync_file_range(part.descriptor(), static_cast<off_t>(chunk.range.offset),
                  static_cast<off_t>(data.size()), SYNC_FILE_RANGE_WRITE);
  uncommitted_.push_back(chunk);
}

void CachedModel::commit() {
  for (const DiskFile& part : parts_) part.sync();
  const DiskFile lock = lock_cache(folder_.parent_path());
  // Other workers may have added to the record since this one read it.
  std::optional<CacheRecord> record = CacheRecord::load(folder_);
  if (!record) fail(folder_.string(), " was removed or damaged during the transfer");
  const ByteRanges recorded = record->present();
  for (const CacheRecord::Chunk& chunk : uncommitted_) {
    if (!recorded.contains(chunk.range)) record->chunks.push_back(chunk);
  }
  save(*record);
  uncommitted_.clear();
}

void CachedModel::save(CacheRecord& record) {
  record.stamp = stamp();
  record.save(folder_);
  present_ = record.present();
}

}  // namespace shoal::worker
