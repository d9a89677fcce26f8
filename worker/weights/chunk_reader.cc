#include "worker/weights/chunk_reader.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <utility>

#include "worker/weights/weight_store.h"

namespace shoal::worker {
namespace {

using Chunk = CacheRecord::Chunk;

constexpr size_t kChunksKept = 4;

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
    : parts_(parts), fetched_(kChunksKept) {
  std::ranges::sort(chunks, {}, &Chunk::range);
  for (const Chunk& chunk : chunks) {
    if (chunks_.empty() || end_of(chunks_.back()) < end_of(chunk)) chunks_.push_back(chunk);
  }
}

void ChunkReader::read(uint32_t part, uint64_t offset, std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const Fetched& chunk = chunk_at(part, offset);
    const size_t count = std::min<uint64_t>(bytes.size(), chunk.range.end() - offset);
    std::memcpy(bytes.data(), &chunk.data[offset - chunk.range.offset], count);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

const ChunkReader::Fetched& ChunkReader::chunk_at(uint32_t part, uint64_t offset) {
  const auto is_wanted = [&](const Fetched& each) { return holds(each.range, part, offset); };
  const auto place = std::ranges::find_if(fetched_, is_wanted);
  fetched_.splice(fetched_.begin(), fetched_, place != fetched_.end() ? place : std::prev(place));
  Fetched& latest = fetched_.front();
  if (is_wanted(latest)) return latest;

  const auto chunk = std::ranges::upper_bound(chunks_, std::pair(part, offset), {}, end_of);
  if (chunk == chunks_.end() || !holds(chunk->range, part, offset)) {
    fail("byte ", offset, " of the weights was never delivered");
  }
  latest.range = {};
  if (!read_sound_chunk(parts_, *chunk, latest.data)) {
    throw WeightsDamaged(concat(parts_[part].path().string(), " is damaged in the ",
                                chunk->range.size, " bytes at ", chunk->range.offset));
  }
  latest.range = chunk->range;
  return latest;
}

}  // namespace shoal::worker
