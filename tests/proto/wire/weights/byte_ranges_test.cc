#include "proto/wire/weights/byte_ranges.h"

#include <bitset>
#include <random>

#include "tests/support/support.h"

namespace shoal::weights {
namespace {

constexpr uint32_t kParts = 3;
constexpr uint64_t kPartSize = 64;
// The oracle: a bit for each byte.
using Bits = std::bitset<kParts * kPartSize>;

template <typename Ranges>
Bits bits_of(const Ranges& ranges) {
  Bits bits;
  for (const ByteRange& range : ranges) {
    for (uint64_t at = range.offset; at < range.end(); ++at) bits.set(range.part * kPartSize + at);
  }
  return bits;
}

std::vector<ByteRange> random_ranges(std::mt19937& random) {
  std::vector<ByteRange> ranges(random() % 12);
  for (ByteRange& range : ranges) {
    range = {static_cast<uint32_t>(random() % kParts), random() % 48, random() % 17};
  }
  return ranges;
}

TEST(ByteRanges, AgreeWithSetsOfBits) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    const std::vector<ByteRange> left = random_ranges(random);
    const std::vector<ByteRange> right = random_ranges(random);
    const ByteRanges set(left);
    ASSERT_EQ(set.bytes(), bits_of(left).count());
    ASSERT_EQ(bits_of(set + ByteRanges(right)), bits_of(left) | bits_of(right));
    ASSERT_EQ(bits_of(set - ByteRanges(right)), bits_of(left) & ~bits_of(right));
    ASSERT_EQ(bits_of(set.chunks(5)), bits_of(left));
    for (const ByteRange& range : right) {
      if (range.size == 0) continue;
      ASSERT_EQ(set.contains(range), (bits_of(std::vector{range}) & ~bits_of(left)).none());
    }
  }
}

TEST(ByteRanges, AlignOutwardsAndCutFromTheStart) {
  const ByteRanges set({{0, 5, 4}, {0, 17, 1}, {1, 8, 8}});
  EXPECT_EQ(set.aligned(8).chunks(100), (std::vector<ByteRange>{{0, 0, 24}, {1, 8, 8}}));
  EXPECT_EQ(set.chunks(5), (std::vector<ByteRange>{{0, 5, 4}, {0, 17, 1}, {1, 8, 5}, {1, 13, 3}}));
}

}  // namespace
}  // namespace shoal::weights
