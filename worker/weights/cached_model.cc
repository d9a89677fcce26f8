#include "worker/weights/cached_model.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <iomanip>
#include <string>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/numbers.h"
#include "proto/wire/weights/cache_dir.h"
#include "worker/weights/chunk_reader.h"

namespace shoal::worker {
namespace {

using weights::ByteRange;
using weights::ByteRanges;
using weights::Digest;

constexpr uint64_t kDiskBlock = 4096;

std::string part_name(size_t index, size_t count) {
  if (count == 1) return "model.gguf";
  return concat("model-", std::setfill('0'), std::setw(5), index + 1, "-of-", std::setw(5), count,
                ".gguf");
}

uint64_t mebibytes(uint64_t bytes) { return ceil_div(bytes, uint64_t{1} << 20); }

}  // namespace

// Nothing that a coordinator sends becomes a path but through this digest.
std::filesystem::path cached_model_folder(const std::filesystem::path& cache_dir,
                                          const Offer& offer) {
  std::string description;
  for (size_t part = 0; part < offer.sizes.size(); ++part) {
    description += concat(offer.sizes[part], ' ', offer.digests[part]);
  }
  return cache_dir / weights::kWeightFolder / Digest::of(description).hex();
}

CachedModel::CachedModel(std::filesystem::path folder, uint64_t cache_size, Pin& pin,
                         const Offer& offer, bool suspect, const weights::StopCheck& check_stop)
    : folder_(std::move(folder)), cache_size_(cache_size), pin_(pin) {
  weights::make_private_folder(folder_.parent_path());
  const DiskFile lock = lock_cache(folder_.parent_path());
  weights::make_private_folder(folder_);
  pin_.move_to(folder_);
  open_parts(offer);

  reload_record();
  // Something may have written to the files after the last commit: a killed transfer, or worse.
  const bool check_all = suspect || record_.stamp != stamp();
  drop_damaged_chunks(check_all ? present() : offer.headers, check_stop);
  close_files_to_others();
}

void CachedModel::open_parts(const Offer& offer) {
  for (size_t index = 0; index < offer.sizes.size(); ++index) {
    const DiskFile& part = parts_.emplace_back(folder_ / part_name(index, offer.sizes.size()),
                                               DiskFile::Mode::kWrite, kForOwner);
    if (part.size() != offer.sizes[index]) part.resize(offer.sizes[index]);
  }
}

Digest CachedModel::stamp() const {
  std::string identities;
  for (const DiskFile& part : parts_) identities += weights::identity_of(part).view();
  return Digest::of(identities);
}

void CachedModel::drop_damaged_chunks(const ByteRanges& among,
                                      const weights::StopCheck& check_stop) {
  std::string data;
  std::erase_if(record_.chunks, [&](const CacheRecord::Chunk& chunk) {
    check_stop();
    if (!among.overlaps(chunk.range) || read_sound_chunk(parts_, chunk, data)) return false;
    damaged_.insert(chunk.range);
    return true;
  });
  if (damaged_.empty()) return;
  spdlog::warn("dropping the damaged chunks in {}: {}", folder_.string(), damaged_.size());
}

// Earlier releases left them readable to all.
void CachedModel::close_files_to_others() const {
  for (const auto& file : std::filesystem::directory_iterator(folder_)) close_to_others(file);
  close_to_others(folder_.parent_path() / "lock");
}

// Other workers may have changed it since this one held the lock.
void CachedModel::reload_record() {
  record_ = CacheRecord::load(folder_).value_or(CacheRecord{});
  std::erase_if(record_.chunks,
                [&](const CacheRecord::Chunk& chunk) { return damaged_.contains(chunk.range); });
}

uint64_t CachedModel::bytes_to_come(const ByteRanges& needed) const {
  return (needed.aligned(kDiskBlock) - record_.reserved).bytes();
}

bool CachedModel::reserve(const ByteRanges& needed, const ByteRanges& in_use,
                          uint64_t spare_bytes) {
  const DiskFile lock = lock_cache(folder_.parent_path());
  const bool shared = pin_.move_to(folder_);
  reload_record();
  uncommitted_.clear();
  const ByteRanges blocks = needed.aligned(kDiskBlock);
  const auto lacking = [&](const ByteRanges& beside) {
    return shortfall(folder_, (blocks + beside).bytes() + spare_bytes, cache_size_);
  };

  // Which bytes another worker uses is not known, so none of a shared copy's are given up.
  if (const uint64_t bytes = lacking(shared ? record_.reserved : ByteRanges()); bytes > 0) {
    refuse(needed, bytes);
  }
  if (!shared && (record_.chunks.empty() || lacking(record_.reserved) > 0)) {
    if (lacking(in_use.aligned(kDiskBlock)) > 0) return false;
    keep_only(needed + in_use);
  }
  record_.reserved = record_.reserved + blocks;
  make_room(folder_, record_.reserved.bytes(), cache_size_);
  save();
  return true;
}

void CachedModel::refuse(const ByteRanges& needed, uint64_t missing_bytes) const {
  throw NoRoom(
      concat("the cache in ", folder_.parent_path().parent_path().string(), " is ",
             mebibytes(missing_bytes), " MiB too small for this worker's ",
             mebibytes(needed.bytes()), " MiB of weights; raise --cache-size, free some disk ",
             "space, or put the model in --model-dir"),
      needed.bytes() - std::min(needed.bytes(), missing_bytes));
}

// Gives up what only earlier plans needed, and whatever the record does not know of. The holes come
// before the record, which a full disk could not take; a crash in between shows in the stamp.
void CachedModel::keep_only(const ByteRanges& kept) {
  std::erase_if(record_.chunks,
                [&](const CacheRecord::Chunk& chunk) { return !kept.contains(chunk.range); });
  record_.reserved = present().aligned(kDiskBlock);
  for (uint32_t index = 0; index < parts_.size(); ++index) {
    const DiskFile& part = parts_[index];
    const ByteRanges whole({{index, 0, part.size()}});
    for (const ByteRange& hole : whole.aligned(kDiskBlock) - record_.reserved) {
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
  reload_record();
  if (record_.reserved.empty())
    fail(folder_.string(), " was removed or damaged during the transfer");
  const ByteRanges recorded = present();
  for (const CacheRecord::Chunk& chunk : uncommitted_) {
    if (!recorded.contains(chunk.range)) record_.chunks.push_back(chunk);
  }
  save();
  uncommitted_.clear();
}

void CachedModel::save() {
  record_.stamp = stamp();
  record_.save(folder_);
  damaged_.clear();
}

}  // namespace shoal::worker
