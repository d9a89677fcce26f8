// The tiles of the types whose levels are evenly spaced. Codes that have a sign are kept in two's
// complement and unpacked into the top of a byte, where the sign is; the scale makes up for that.
#pragma once

#include "engine/backend/gpu/kernels/tiles.h"

namespace shoal::gpu {

template <>
struct Tile<BlockQ8_0> {
  static constexpr Terms kTerms = Terms::kScale;

  Pack<uint32_t, 4> codes[2][kTileRows];
  Half scales[kTileRows];

  SHOAL_DEVICE void put(uint32_t row, const BlockQ8_0& block) {
    for (uint32_t half = 0; half < 2; ++half)
      codes[half][row] = words_at<4>(block.codes + 16 * half);
    scales[row] = block.scale;
  }
  SHOAL_DEVICE WeightGroup get(uint32_t row, uint32_t /*group*/) const {
    const Pack<uint32_t, 4> halves[] = {codes[0][row], codes[1][row]};
    WeightGroup weights{{}, widen_half(scales[row])};
    for (uint32_t i = 0; i < 8; ++i) weights.codes.at[i] = halves[i / 4].at[i % 4];
    return weights;
  }
};

template <>
struct Tile<BlockQ4_0> {
  static constexpr Terms kTerms = Terms::kScale;

  Plane<4> nibbles[kTileRows];
  Half scales[kTileRows];

  SHOAL_DEVICE void put(uint32_t row, const BlockQ4_0& block) {
    for (uint32_t i = 0; i < 4; ++i) {
      nibbles[row].at[i] = word_at(block.nibbles + 4 * i) ^ 0x88 * kEachByte;
    }
    scales[row] = block.scale;
  }
  SHOAL_DEVICE WeightGroup get(uint32_t row, uint32_t /*group*/) const {
    WeightGroup weights{{}, widen_half(scales[row]) / 16};
    merge<4>(nibbles[row], 4, weights);
    return weights;
  }
};

template <>
struct Tile<BlockQ5_0> {
  static constexpr Terms kTerms = Terms::kScale;

  Plane<4> nibbles[kTileRows];
  Plane<1> high_bits[kTileRows];
  Half scales[kTileRows];

  SHOAL_DEVICE void put(uint32_t row, const BlockQ5_0& block) {
    nibbles[row] = words_at<4>(block.nibbles);
    high_bits[row] = transposed(~word_at(block.high_bits));
    scales[row] = block.scale;
  }
  SHOAL_DEVICE WeightGroup get(uint32_t row, uint32_t /*group*/) const {
    WeightGroup weights{{}, widen_half(scales[row]) / 8};
    merge<4>(nibbles[row], 3, weights);
    merge<1>(high_bits[row], 7, weights);
    return weights;
  }
};

template <>
struct Tile<BlockQ4_1> {
  static constexpr Terms kTerms = Terms::kMin;

  Plane<4> nibbles[kTileRows];
  Pack<Half, 2> heads[kTileRows];

  template <typename Block>
  SHOAL_DEVICE void put(uint32_t row, const Block& block) {
    nibbles[row] = words_at<4>(block.nibbles);
    heads[row] = {{block.scale, block.offset}};
  }
  SHOAL_DEVICE WeightGroup get(uint32_t row, uint32_t /*group*/) const {
    const auto head = load_numbers<Half, 2>(heads[row].at);
    WeightGroup weights{{}, widen_half(head.at[0]), -widen_half(head.at[1])};
    merge<4>(nibbles[row], 0, weights);
    return weights;
  }
};

template <>
struct Tile<BlockQ5_1> {
  static constexpr Terms kTerms = Terms::kMin;

  Tile<BlockQ4_1> low;
  Plane<1> high_bits[kTileRows];

  SHOAL_DEVICE void put(uint32_t row, const BlockQ5_1& block) {
    low.put(row, block);
    high_bits[row] = transposed(word_at(block.high_bits));
  }
  SHOAL_DEVICE WeightGroup get(uint32_t row, uint32_t group) const {
    WeightGroup weights = low.get(row, group);
    merge<1>(high_bits[row], 4, weights);
    return weights;
  }
};

// Its levels are -1 to 2, which two's complement of two bits does not have.
template <>
struct Tile<BlockQ2_0> {
  static constexpr Terms kTerms = Terms::kScale;

  Plane<2> pairs[2][kTileRows];
  Half scales[kTileRows];

  SHOAL_DEVICE void put(uint32_t row, const BlockQ2_0& block) {
    for (uint32_t group = 0; group < 2; ++group) {
      pairs[group][row] = plane_of<2>([&](uint32_t word) {
        // Each of a byte's codes goes to the bottom of a byte of its own.
        const uint32_t four = block.pairs[8 * group + word];
        return four | four << 6 | four << 12 | four << 18;
      });
    }
    scales[row] = block.scale;
  }
  SHOAL_DEVICE WeightGroup get(uint32_t row, uint32_t group) const {
    WeightGroup weights{{}, widen_half(scales[row])};
    merge<2>(pairs[group][row], 0, weights);
    // Takes one from each byte, without a borrow from the next.
    for (uint32_t& word : weights.codes.at) word = (word + 0x7f * kEachByte) ^ 0x80 * kEachByte;
    return weights;
  }
};

// A code times its half's scale fits in a byte.
template <>
struct Tile<BlockQ2_K> {
  static constexpr Terms kTerms = Terms::kHalfMins;

  Plane<2> pairs[8][kTileRows];
  Pack<uint8_t, 2> scales_and_mins[8][kTileRows];
  Pack<Half, 2> heads[kTileRows];

  SHOAL_DEVICE void put(uint32_t row, const BlockQ2_K& block) {
    for (uint32_t group = 0; group < 8; ++group) {
      pairs[group][row] = gather<2>(block.pairs + group / 4 * 32, group % 4 * 2);
      scales_and_mins[group][row] = {
          {block.scales_and_mins[2 * group], block.scales_and_mins[2 * group + 1]}};
    }
    heads[row] = {{block.scale, block.min_scale}};
  }
  SHOAL_DEVICE WeightGroup get(uint32_t row, uint32_t group) const {
    const auto head = load_numbers<Half, 2>(heads[row].at);
    const Pack<uint8_t, 2> both = scales_and_mins[group][row];
    WeightGroup weights{
        {}, widen_half(head.at[0]), widen_half(head.at[1]), {both.at[0] >> 4, both.at[1] >> 4}};
    merge<2>(pairs[group][row], 0, weights);
    for (uint32_t i = 0; i < 8; ++i) weights.codes.at[i] *= both.at[i / 4] & 15;
    return weights;
  }
};

template <>
struct Tile<BlockQ3_K> {
  static constexpr Terms kTerms = Terms::kHalfScales;

  Plane<2> pairs[8][kTileRows];
  Plane<1> high_bits[8][kTileRows];
  // Twelve bits for each group, which are the scales of its halves plus 32.
  uint32_t scale_tops[kTileRows];
  uint8_t scale_bottoms[8][kTileRows];
  Half scales[kTileRows];

  SHOAL_DEVICE void put(uint32_t row, const BlockQ3_K& block) {
    uint32_t tops = 0;
    for (int group = 0; group < 8; ++group) {
      pairs[group][row] = gather<2>(block.pairs + group / 4 * 32, group % 4 * 2);
      high_bits[group][row] = gather<1>(block.high_bits, group, 1);
      const uint32_t both =
          (block.group_scale(2 * group) + 32) | (block.group_scale(2 * group + 1) + 32) << 6;
      scale_bottoms[group][row] = static_cast<uint8_t>(both);
      tops |= both >> 8 << (4 * group);
    }
    scale_tops[row] = tops;
    scales[row] = block.scale;
  }
  SHOAL_DEVICE WeightGroup get(uint32_t row, uint32_t group) const {
    const auto both = static_cast<int32_t>(scale_bottoms[group][row] |
                                           (scale_tops[row] >> (4 * group) & 15) << 8);
    WeightGroup weights{{}, widen_half(scales[row]) / 32, 0, {(both & 63) - 32, (both >> 6) - 32}};
    merge<2>(pairs[group][row], 5, weights);
    merge<1>(high_bits[group][row], 7, weights);
    return weights;
  }
};

template <>
struct Tile<BlockQ4_K> {
  static constexpr Terms kTerms = Terms::kMin;

  // The two halves, and then twelve bits for each group: its scale, and above that its minimum.
  Pack<uint32_t, 4> heads[kTileRows];
  Plane<4> nibbles[8][kTileRows];

  template <typename Block>
  SHOAL_DEVICE void put(uint32_t row, const Block& block) {
    const GroupScales& scales = block.scales;
    uint64_t fours[2] = {};
    SHOAL_UNROLL
    for (int group = 0; group < 8; ++group) {
      const uint64_t both = scales.group_scale(group) | scales.group_min(group) << 6;
      fours[group / 4] |= both << (group % 4 * 12);
      nibbles[group][row] = gather<4>(block.nibbles + group / 2 * 32, group % 2 * 4);
    }
    heads[row] = {{scales.scale | uint32_t{scales.min_scale} << 16, static_cast<uint32_t>(fours[0]),
                   static_cast<uint32_t>(fours[0] >> 32 | fours[1] << 16),
                   static_cast<uint32_t>(fours[1] >> 16)}};
  }
  SHOAL_DEVICE WeightGroup get(uint32_t row, uint32_t group) const {
    const Pack<uint32_t, 4> head = heads[row];
    const uint64_t first = uint64_t{head.at[2]} << 32 | head.at[1];
    const uint64_t last = (uint64_t{head.at[3]} << 32 | head.at[2]) >> 16;
    const auto both = static_cast<uint32_t>((group < 4 ? first : last) >> (group % 4 * 12));
    WeightGroup weights{
        {},
        widen_half(static_cast<Half>(head.at[0])) * static_cast<float>(both & 63),
        widen_half(static_cast<Half>(head.at[0] >> 16)) * static_cast<float>(both >> 6 & 63)};
    merge<4>(nibbles[group][row], 0, weights);
    return weights;
  }
};

template <>
struct Tile<BlockQ5_K> {
  static constexpr Terms kTerms = Terms::kMin;

  Tile<BlockQ4_K> low;
  Plane<1> high_bits[8][kTileRows];

  SHOAL_DEVICE void put(uint32_t row, const BlockQ5_K& block) {
    low.put(row, block);
    for (uint32_t group = 0; group < 8; ++group) {
      high_bits[group][row] = gather<1>(block.high_bits, group);
    }
  }
  SHOAL_DEVICE WeightGroup get(uint32_t row, uint32_t group) const {
    WeightGroup weights = low.get(row, group);
    merge<1>(high_bits[group][row], 4, weights);
    return weights;
  }
};

template <>
struct Tile<BlockQ6_K> {
  static constexpr Terms kTerms = Terms::kHalfScales;

  Plane<4> nibbles[8][kTileRows];
  Plane<2> high_pairs[8][kTileRows];
  Pack<int8_t, 2> half_scales[8][kTileRows];
  Half scales[kTileRows];

  SHOAL_DEVICE void put(uint32_t row, const BlockQ6_K& block) {
    for (uint32_t group = 0; group < 8; ++group) {
      const uint32_t half = group / 4;
      const uint32_t quarter = group % 4;
      nibbles[group][row] =
          gather<4>(block.nibbles + half * 64 + quarter % 2 * 32, quarter / 2 * 4);
      high_pairs[group][row] = gather<2>(block.high_pairs + half * 32, quarter * 2, 2);
      half_scales[group][row] = {
          {block.group_scales[2 * group], block.group_scales[2 * group + 1]}};
    }
    scales[row] = block.scale;
  }
  SHOAL_DEVICE WeightGroup get(uint32_t row, uint32_t group) const {
    const Pack<int8_t, 2> halves = half_scales[group][row];
    WeightGroup weights{{}, widen_half(scales[row]) / 4, 0, {halves.at[0], halves.at[1]}};
    merge<4>(nibbles[group][row], 2, weights);
    merge<2>(high_pairs[group][row], 6, weights);
    return weights;
  }
};

}  // namespace shoal::gpu
