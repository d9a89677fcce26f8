// How quantized weights lie on a GPU. A tile holds the same block of 16 rows in as many bytes as
// the file does, ordered so that 16 neighbouring threads read one stretch in wide, aligned loads.
// `put` places one row's block, and `get` unpacks one group of 32 of its values.
#pragma once

#include "engine/backend/gpu/kernels/common.h"
#include "engine/quant/blocks.h"

namespace shoal::gpu {

// value = scale * half_scale * code - min, where a type may have no `min` or no `half_scales`.
struct WeightGroup {
  Pack<uint32_t, 8> codes;  // signed bytes
  float scale, min;
  int32_t half_scales[2];
};

template <typename Block>
struct Tile;

// Word `i` has codes 4i to 4i + 3 in its low nibbles, and those 16 further on in its high ones.
using Nibbles = Pack<uint32_t, 4>;

inline constexpr uint32_t kEachByte = 0x01010101;

// A file's blocks are not aligned for words.
template <typename Byte>
SHOAL_DEVICE uint32_t word_at(const Byte* bytes) {
  uint32_t word = 0;
  for (int i = 0; i < 4; ++i) word |= uint32_t{static_cast<uint8_t>(bytes[i])} << (8 * i);
  return word;
}

// From the nibbles at `shift` of 32 bytes.
SHOAL_DEVICE Nibbles gather_nibbles(const uint8_t* bytes, uint32_t shift) {
  Nibbles nibbles;
  for (uint32_t i = 0; i < 4; ++i) {
    nibbles.at[i] = (word_at(bytes + 4 * i) >> shift & 15 * kEachByte) |
                    (word_at(bytes + 16 + 4 * i) >> shift & 15 * kEachByte) << 4;
  }
  return nibbles;
}

SHOAL_DEVICE uint32_t code_word(const Nibbles& nibbles, uint32_t word) {
  return nibbles.at[word % 4] >> (word / 4 * 4) & 15 * kEachByte;
}

template <>
struct Tile<BlockQ8_0> {
  static constexpr bool kHasMin = false, kHasHalfScales = false;

  Pack<uint32_t, 4> codes[2][kTileRows];
  Half scales[kTileRows];

  SHOAL_DEVICE void put(uint32_t row, const BlockQ8_0& block) {
    for (uint32_t i = 0; i < 8; ++i) codes[i / 4][row].at[i % 4] = word_at(block.codes + 4 * i);
    scales[row] = block.scale;
  }
  SHOAL_DEVICE WeightGroup get(uint32_t row, uint32_t /*group*/) const {
    const Pack<uint32_t, 4> halves[] = {codes[0][row], codes[1][row]};
    WeightGroup weights{{}, widen_half(scales[row])};
    for (uint32_t i = 0; i < 8; ++i) weights.codes.at[i] = halves[i / 4].at[i % 4];
    return weights;
  }
};

// Codes are kept in two's complement, and unpacked into the top of a byte, where the sign is.
template <>
struct Tile<BlockQ4_0> {
  static constexpr bool kHasMin = false, kHasHalfScales = false;

  Nibbles nibbles[kTileRows];
  Half scales[kTileRows];

  SHOAL_DEVICE void put(uint32_t row, const BlockQ4_0& block) {
    for (uint32_t i = 0; i < 4; ++i) {
      nibbles[row].at[i] = word_at(block.nibbles + 4 * i) ^ 0x88 * kEachByte;
    }
    scales[row] = block.scale;
  }
  SHOAL_DEVICE WeightGroup get(uint32_t row, uint32_t /*group*/) const {
    const Nibbles packed = nibbles[row];
    WeightGroup weights{{}, widen_half(scales[row]) / 16};
    for (uint32_t i = 0; i < 8; ++i) weights.codes.at[i] = code_word(packed, i) << 4;
    return weights;
  }
};

template <>
struct Tile<BlockQ4_K> {
  static constexpr bool kHasMin = true, kHasHalfScales = false;

  // The two halves, and then twelve bits for each group: its scale, and above that its minimum.
  Pack<uint32_t, 4> heads[kTileRows];
  Nibbles nibbles[8][kTileRows];

  template <typename Block>
  SHOAL_DEVICE void put(uint32_t row, const Block& block) {
    const GroupScales& scales = block.scales;
    uint64_t fours[2] = {};
    SHOAL_UNROLL
    for (int group = 0; group < 8; ++group) {
      const uint64_t both = scales.group_scale(group) | scales.group_min(group) << 6;
      fours[group / 4] |= both << (group % 4 * 12);
      nibbles[group][row] = gather_nibbles(block.nibbles + group / 2 * 32, group % 2 * 4);
    }
    heads[row] = {{scales.scale | uint32_t{scales.min_scale} << 16, static_cast<uint32_t>(fours[0]),
                   static_cast<uint32_t>(fours[0] >> 32 | fours[1] << 16),
                   static_cast<uint32_t>(fours[1] >> 16)}};
  }
  SHOAL_DEVICE WeightGroup get(uint32_t row, uint32_t group) const {
    const Pack<uint32_t, 4> head = heads[row];
    const Nibbles packed = nibbles[group][row];
    const uint64_t first = uint64_t{head.at[2]} << 32 | head.at[1];
    const uint64_t last = (uint64_t{head.at[3]} << 32 | head.at[2]) >> 16;
    const auto both = static_cast<uint32_t>((group < 4 ? first : last) >> (group % 4 * 12));
    WeightGroup weights{
        {},
        widen_half(static_cast<Half>(head.at[0])) * static_cast<float>(both & 63),
        widen_half(static_cast<Half>(head.at[0] >> 16)) * static_cast<float>(both >> 6 & 63)};
    for (uint32_t i = 0; i < 8; ++i) weights.codes.at[i] = code_word(packed, i);
    return weights;
  }
};

template <>
struct Tile<BlockQ5_K> {
  static constexpr bool kHasMin = true, kHasHalfScales = false;

  Tile<BlockQ4_K> low;
  uint32_t high_bits[8][kTileRows];  // bit `i` of each byte belongs to word `i`

  SHOAL_DEVICE void put(uint32_t row, const BlockQ5_K& block) {
    low.put(row, block);
    for (uint32_t group = 0; group < 8; ++group) {
      uint32_t bits = 0;
      for (uint32_t i = 0; i < 8; ++i) {
        bits |= (word_at(block.high_bits + 4 * i) >> group & kEachByte) << i;
      }
      high_bits[group][row] = bits;
    }
  }
  SHOAL_DEVICE WeightGroup get(uint32_t row, uint32_t group) const {
    WeightGroup weights = low.get(row, group);
    const uint32_t bits = high_bits[group][row];
    for (uint32_t i = 0; i < 8; ++i) weights.codes.at[i] |= (bits >> i & kEachByte) << 4;
    return weights;
  }
};

// In two's complement and unpacked into the top of a byte, like Q4_0.
template <>
struct Tile<BlockQ6_K> {
  static constexpr bool kHasMin = false, kHasHalfScales = true;

  Nibbles nibbles[8][kTileRows];
  Pack<uint32_t, 2> high_pairs[8][kTileRows];  // pair `i % 4` of each byte belongs to word `i`
  Pack<int8_t, 2> half_scales[8][kTileRows];
  Half scales[kTileRows];

  SHOAL_DEVICE void put(uint32_t row, const BlockQ6_K& block) {
    for (uint32_t group = 0; group < 8; ++group) {
      const uint32_t half = group / 4;
      const uint32_t quarter = group % 4;
      nibbles[group][row] =
          gather_nibbles(block.nibbles + half * 64 + quarter % 2 * 32, quarter / 2 * 4);
      Pack<uint32_t, 2> pairs{};
      for (uint32_t i = 0; i < 8; ++i) {
        const uint32_t word = word_at(block.high_pairs + half * 32 + 4 * i) >> (2 * quarter);
        pairs.at[i / 4] |= ((word & 3 * kEachByte) ^ 2 * kEachByte) << (i % 4 * 2);
      }
      high_pairs[group][row] = pairs;
      half_scales[group][row] = {
          {block.group_scales[2 * group], block.group_scales[2 * group + 1]}};
    }
    scales[row] = block.scale;
  }
  SHOAL_DEVICE WeightGroup get(uint32_t row, uint32_t group) const {
    const Nibbles packed = nibbles[group][row];
    const Pack<uint32_t, 2> pairs = high_pairs[group][row];
    const Pack<int8_t, 2> halves = half_scales[group][row];
    WeightGroup weights{{}, widen_half(scales[row]) / 4, 0, {halves.at[0], halves.at[1]}};
    for (uint32_t i = 0; i < 8; ++i) {
      weights.codes.at[i] =
          code_word(packed, i) << 2 | (pairs.at[i / 4] << (6 - i % 4 * 2) & 0xc0 * kEachByte);
    }
    return weights;
  }
};

}  // namespace shoal::gpu
