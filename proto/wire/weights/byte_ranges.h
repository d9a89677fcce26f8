// Sets of bytes in the files of a model.
#pragma once

#include <compare>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/model/layout.h"

namespace shoal::weights {

struct ByteRange {
  uint32_t part = 0;
  uint64_t offset = 0;
  uint64_t size = 0;

  uint64_t end() const { return offset + size; }
  auto operator<=>(const ByteRange&) const = default;
};

// Kept as ascending ranges that neither overlap nor touch.
class ByteRanges {
 public:
  ByteRanges() = default;
  explicit ByteRanges(std::vector<ByteRange> ranges);
  static ByteRanges of(std::span<const TensorSlice> slices);

  auto begin() const { return ranges_.begin(); }
  auto end() const { return ranges_.end(); }
  bool empty() const { return ranges_.empty(); }
  uint64_t bytes() const;
  bool contains(const ByteRange& range) const;
  bool overlaps(const ByteRange& range) const;

  ByteRanges operator+(const ByteRanges& other) const;
  ByteRanges operator-(const ByteRanges& other) const;

  // Widened to whole blocks.
  ByteRanges aligned(uint64_t block_size) const;
  // Each range cut, from its start, into pieces of at most `chunk_size` bytes.
  std::vector<ByteRange> chunks(uint64_t chunk_size) const;

 private:
  // The first range that ends after `range` begins.
  std::vector<ByteRange>::const_iterator first_reaching(const ByteRange& range) const;

  std::vector<ByteRange> ranges_;
};

}  // namespace shoal::weights
