#include "proto/wire/weights/byte_ranges.h"

#include <algorithm>
#include <utility>

#include "engine/base/numbers.h"

namespace shoal::weights {

ByteRanges::ByteRanges(std::vector<ByteRange> ranges) {
  std::ranges::sort(ranges);
  for (const ByteRange& range : ranges) {
    if (range.size == 0) continue;
    if (empty() || ranges_.back().part != range.part || ranges_.back().end() < range.offset) {
      ranges_.push_back(range);
    } else {
      ranges_.back().size = std::max(ranges_.back().end(), range.end()) - ranges_.back().offset;
    }
  }
}

ByteRanges ByteRanges::of(std::span<const TensorSlice> slices) {
  std::vector<ByteRange> ranges;
  for (const TensorSlice& slice : slices) {
    ranges.push_back({slice.part, slice.offset, slice.bytes()});
  }
  return ByteRanges(std::move(ranges));
}

uint64_t ByteRanges::bytes() const {
  uint64_t sum = 0;
  for (const ByteRange& range : ranges_) sum += range.size;
  return sum;
}

std::vector<ByteRange>::const_iterator ByteRanges::first_reaching(const ByteRange& range) const {
  return std::ranges::partition_point(ranges_, [&](const ByteRange& own) {
    return std::pair(own.part, own.end()) <= std::pair(range.part, range.offset);
  });
}

bool ByteRanges::contains(const ByteRange& range) const {
  const auto own = first_reaching(range);
  return own != end() && own->part == range.part && own->offset <= range.offset &&
         range.end() <= own->end();
}

bool ByteRanges::overlaps(const ByteRange& range) const {
  const auto own = first_reaching(range);
  return own != end() && own->part == range.part && own->offset < range.end();
}

ByteRanges ByteRanges::operator+(const ByteRanges& other) const {
  std::vector<ByteRange> both = ranges_;
  both.insert(both.end(), other.begin(), other.end());
  return ByteRanges(std::move(both));
}

ByteRanges ByteRanges::operator-(const ByteRanges& other) const {
  std::vector<ByteRange> rest;
  for (const ByteRange& range : ranges_) {
    uint64_t offset = range.offset;
    for (auto cut = other.first_reaching(range);
         cut != other.end() && cut->part == range.part && cut->offset < range.end(); ++cut) {
      if (offset < cut->offset) rest.push_back({range.part, offset, cut->offset - offset});
      offset = cut->end();
    }
    if (offset < range.end()) rest.push_back({range.part, offset, range.end() - offset});
  }
  return ByteRanges(std::move(rest));
}

ByteRanges ByteRanges::aligned(uint64_t block_size) const {
  std::vector<ByteRange> blocks;
  for (const ByteRange& range : ranges_) {
    const uint64_t offset = range.offset / block_size * block_size;
    blocks.push_back({range.part, offset, round_up(range.end(), block_size) - offset});
  }
  return ByteRanges(std::move(blocks));
}

std::vector<ByteRange> ByteRanges::chunks(uint64_t chunk_size) const {
  std::vector<ByteRange> chunks;
  for (const ByteRange& range : ranges_) {
    for (uint64_t offset = range.offset; offset < range.end(); offset += chunk_size) {
      chunks.push_back({range.part, offset, std::min(chunk_size, range.end() - offset)});
    }
  }
  return chunks;
}

}  // namespace shoal::weights
