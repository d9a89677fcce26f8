#include "worker/weights/chunk_reader.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "worker/weights/weight_store.h"

namespace shoal::worker {
namespace {

using Chunk = CacheRecord::Chunk;

std::pair<uint32_t, uint64_t> end_of(const Chunk& chunk) {
  return {chunk.range.part, chunk.range.end()};
}

bool holds(const weights::ByteRange& range, uint32_t part, uint64_t offset) {
  return range.part == part && range.offset <= offset && offset < range.end();
}

}  // namespace

bool read_sound_chunk(std::span<const DiskFile> parts, const Chunk& chunk, std::string& data) {
  if (chunk.range.part >= parts.size()) return false;
  data.resize(chunk.range.size);
  try {
    parts[chunk.range.part].read(chunk.range.offset, data);
  } catch (const Error&) {
    return false;
  }
  return weights::Digest::of(data) == chunk.digest;
}

ChunkReader::ChunkReader(std::span<const DiskFile> parts, std::vector<Chunk> chunks)
    : parts_(parts) {
  std::ranges::sort(chunks, {}, &Chunk::range);
  for (const Chunk& chunk : chunks) {
    if (chunks_.empty() || end_of(chunks_.back()) < end_of(chunk)) chunks_.push_back(chunk);
  }
}

void ChunkReader::read(uint32_t part, uint64_t offset, std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    if (!holds(fetched_, part, offset)) fetch_chunk_at(part, offset);
    const size_t count = std::min<uint64_t>(bytes.size(), fetched_.end() - offset);
    std::memcpy(bytes.data(), &data_[offset - fetched_.offset], count);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

void ChunkReader::fetch_chunk_at(uint32_t part, uint64_t offset) {
  const auto chunk = std::ranges::upper_bound(chunks_, std::pair(part, offset), {}, end_of);
  if (chunk == chunks_.end() || !holds(chunk->range, part, offset)) {
    fail("byte ", offset, " of the weights was never delivered");
  }
  fetched_ = {};
  if (!read_sound_chunk(parts_, *chunk, data_)) {
    throw WeightsDamaged(concat(parts_[part].path().string(), " is damaged in the ",
                                chunk->range.size, " bytes at ", chunk->range.offset));
  }
  fetched_ = chunk->range;
}

}  // namespace shoal::worker
