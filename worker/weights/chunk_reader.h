#pragma once

#include <cstddef>
#include <list>
#include <span>
#include <string>
#include <vector>

#include "engine/base/disk_file.h"
#include "worker/weights/cache_record.h"

namespace shoal::worker {

// Reads a chunk into `data`. False if the disk cannot, or if it does not match its digest.
bool read_sound_chunk(std::span<const DiskFile> parts, const CacheRecord::Chunk& chunk,
                      std::string& data);

// Reads a cached copy by whole chunks, and gives out no byte of one that it has not checked. It
// keeps the last few, since a layer's small tensors share chunks and are not read in the file's
// order. For one thread.
class ChunkReader {
 public:
  // `parts` must outlive it. Chunks may overlap, and come in any order.
  ChunkReader(std::span<const DiskFile> parts, std::vector<CacheRecord::Chunk> chunks);

  // Throws WeightsDamaged, or an Error for bytes that lie in no chunk.
  void read(uint32_t part, uint64_t offset, std::span<std::byte> bytes);

 private:
  struct Fetched {
    weights::ByteRange range;
    std::string data;
  };

  const Fetched& chunk_at(uint32_t part, uint64_t offset);

  std::span<const DiskFile> parts_;
  std::vector<CacheRecord::Chunk> chunks_;  // both their starts and their ends ascend
  std::list<Fetched> fetched_;              // the most recently used first
};

}  // namespace shoal::worker
