// For each quantized type: how to get the codes and scales of a strip of rows out of a tile.
//
// A block is groups of codes, and its values are
//   scale * group_scale * (code - kZero) - min_scale * group_min
// where a type has those terms. Codes come as unsigned bytes, four consecutive ones to a lane,
// and a group's scale as the factor that the type's Dot takes.
#pragma once

#include "engine/backend/cpu/kernels/simd.h"
#include "engine/backend/cpu/tiles.h"

namespace shoal::cpu {

// One vector's worth of the rows of a tile, at one block. Offsets are those of the file's block.
template <typename Isa>
struct Strip {
  using V = Simd<Isa>;
  using Words = typename V::Words;

  const std::byte* block;
  size_t first_row;

  SHOAL_INLINE size_t lane_offset() const { return V::kLanes == kTileRows ? 0 : first_row; }
  SHOAL_INLINE Words words(size_t offset) const {
    return V::template read<Words>(block + offset * kTileRows + lane_offset() * 4);
  }
  SHOAL_INLINE typename V::Floats halves(size_t offset) const {
    return V::load_halves(block + offset * kTileRows + lane_offset() * 2);
  }
  // From each byte, `count` bits beginning at `first`, moved to begin at `to`.
  SHOAL_INLINE static Words bits(Words bytes, int first, int count, int to = 0) {
    const Words moved = first >= to ? bytes >> (first - to) : bytes << (to - first);
    return moved & ((((1U << count) - 1) << to) * 0x01010101U);
  }
};

template <typename Isa, int kCodeBits, int kZeroCode, int kValuesInGroup,
          bool kWithMinimums = false>
struct CodeFormat {
  using Dot = typename Isa::template Dot<kCodeBits, kZeroCode>;
  static constexpr int kZero = kZeroCode;
  static constexpr int kGroupWords = kValuesInGroup / 4;
  static constexpr bool kHasMinimums = kWithMinimums;
};

template <typename Isa, typename Block>
struct Unpacker;

template <typename Isa>
struct Unpacker<Isa, BlockQ8_0> : CodeFormat<Isa, 8, 128, 32> {
  Strip<Isa> strip;

  SHOAL_INLINE auto scale() const { return strip.halves(offsetof(BlockQ8_0, scale)); }
  SHOAL_INLINE auto codes(int /*group*/, int word) const {
    return strip.words(offsetof(BlockQ8_0, codes) + 4 * word) ^ 0x80808080U;
  }
};

template <typename Isa>
struct Unpacker<Isa, BlockQ4_0> : CodeFormat<Isa, 4, 8, 32> {
  Strip<Isa> strip;

  SHOAL_INLINE auto scale() const { return strip.halves(offsetof(BlockQ4_0, scale)); }
  SHOAL_INLINE auto codes(int /*group*/, int word) const {
    return strip.bits(strip.words(offsetof(BlockQ4_0, nibbles) + word % 4 * 4), word / 4 * 4, 4);
  }
};

// Q4_K and Q5_K.
template <typename Isa, typename Block, int kCodeBits>
struct GroupScalesUnpacker : CodeFormat<Isa, kCodeBits, 0, 32, true> {
  using Words = typename Isa::Words;
  Strip<Isa> strip;

  SHOAL_INLINE auto scale() const { return strip.halves(offsetof(GroupScales, scale)); }
  SHOAL_INLINE auto min_scale() const { return strip.halves(offsetof(GroupScales, min_scale)); }
  SHOAL_INLINE auto group_factor(int group) const {
    const Words scales = (four_groups(group / 4, 0) >> (group % 4 * 8)) & 0xff;
    return GroupScalesUnpacker::Dot::factor(reinterpret_cast<typename Isa::Ints>(scales));
  }
  // Those of groups 2 * pair and 2 * pair + 1, as int16.
  SHOAL_INLINE Words group_mins(int pair) const {
    const Words two = four_groups(pair / 2, 1) >> (pair % 2 * 16);
    return (two & 0xff) | (two & 0xff00) << 8;
  }
  SHOAL_INLINE Words codes(int group, int word) const {
    const Words bytes = strip.words(offsetof(Block, nibbles) + group / 2 * 32 + 4 * word);
    const Words low = strip.bits(bytes, group % 2 * 4, 4);
    if constexpr (kCodeBits == 5) {
      return low | strip.bits(strip.words(offsetof(Block, high_bits) + 4 * word), group, 1, 4);
    } else {
      return low;
    }
  }

 private:
  // The scales (field 0) or minimums (field 1) of four groups, a byte each.
  SHOAL_INLINE Words four_groups(int half, int field) const {
    constexpr size_t kPacked = offsetof(GroupScales, packed);
    const Words first = strip.words(kPacked + 4 * field);
    if (half == 0) return strip.bits(first, 0, 6);
    return strip.bits(strip.words(kPacked + 8), 4 * field, 4) | strip.bits(first, 6, 2, 4);
  }
};

template <typename Isa>
struct Unpacker<Isa, BlockQ4_K> : GroupScalesUnpacker<Isa, BlockQ4_K, 4> {};

template <typename Isa>
struct Unpacker<Isa, BlockQ5_K> : GroupScalesUnpacker<Isa, BlockQ5_K, 5> {};

template <typename Isa>
struct Unpacker<Isa, BlockQ6_K> : CodeFormat<Isa, 6, 32, 16> {
  Strip<Isa> strip;

  SHOAL_INLINE auto scale() const { return strip.halves(offsetof(BlockQ6_K, scale)); }
  SHOAL_INLINE auto group_factor(int group) const {
    const auto four = strip.words(offsetof(BlockQ6_K, group_scales) + group / 4 * 4);
    return Unpacker::Dot::factor(
        reinterpret_cast<typename Isa::Ints>(four << (24 - group % 4 * 8)) >> 24);
  }
  SHOAL_INLINE auto codes(int group, int word) const {
    const int half = group / 8;
    const int quarter = group / 2 % 4;
    const auto low =
        strip.words(offsetof(BlockQ6_K, nibbles) + half * 64 + group % 4 * 16 + 4 * word);
    const auto high =
        strip.words(offsetof(BlockQ6_K, high_pairs) + half * 32 + group % 2 * 16 + 4 * word);
    return strip.bits(low, quarter / 2 * 4, 4) | strip.bits(high, quarter * 2, 2, 4);
  }
};

// A block that an Unpacker has been through once, for many tokens to use.
template <typename Isa, typename Block>
class Unpacked {
  using Source = Unpacker<Isa, Block>;
  using Words = typename Isa::Words;
  static constexpr int kGroups = Block::kValues / 4 / Source::kGroupWords;

 public:
  SHOAL_INLINE void fill(const Source& source) {
    scale_ = source.scale();
    unroll<kGroups>([&](auto group) SHOAL_INLINE {
      group_scales_[group] = source.group_factor(group);
      unroll<Source::kGroupWords>(
          [&](auto word) SHOAL_INLINE { codes_[group][word] = source.codes(group, word); });
    });
    if constexpr (Source::kHasMinimums) {
      min_scale_ = source.min_scale();
      unroll<kGroups / 2>([&](auto pair)
                              SHOAL_INLINE { group_mins_[pair] = source.group_mins(pair); });
    }
  }

  SHOAL_INLINE auto scale() const { return scale_; }
  SHOAL_INLINE auto min_scale() const { return min_scale_; }
  SHOAL_INLINE auto group_factor(int group) const { return group_scales_[group]; }
  SHOAL_INLINE Words group_mins(int pair) const { return group_mins_[pair]; }
  SHOAL_INLINE Words codes(int group, int word) const { return codes_[group][word]; }

 private:
  Words codes_[kGroups][Source::kGroupWords];
  typename Isa::Ints group_scales_[kGroups];
  Words group_mins_[kGroups / 2];
  typename Isa::Floats scale_, min_scale_;
};

}  // namespace shoal::cpu
