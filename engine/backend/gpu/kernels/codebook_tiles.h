// The tiles of the types whose codes are places in a table. Sixteen levels are looked up in
// registers; a grid is read from device memory, and is small enough to stay in the nearest cache.
#pragma once

#include "engine/backend/gpu/kernels/tiles.h"

namespace shoal::gpu {

using Levels = Pack<uint32_t, 4>;

SHOAL_DEVICE WeightGroup look_up(const Levels levels, const Plane<4> nibbles, float scale) {
  WeightGroup weights{{}, scale};
  for (uint32_t i = 0; i < 8; ++i) {
    const uint32_t places = code_word<4>(nibbles, i);
    const uint32_t in_upper = (places >> 3 & kEachByte) * 255;
    const uint32_t lower = pick_bytes(levels.at[0], levels.at[1], places & 7 * kEachByte);
    const uint32_t upper = pick_bytes(levels.at[2], levels.at[3], places & 7 * kEachByte);
    weights.codes.at[i] = (lower & ~in_upper) | (upper & in_upper);
  }
  return weights;
}

SHOAL_TABLE auto kIq4Words = std::bit_cast<Levels>(kIq4Levels);
SHOAL_TABLE auto kMxfp4Words = std::bit_cast<Levels>(kMxfp4Levels);

template <>
struct Tile<BlockIQ4_NL> {
  static constexpr Terms kTerms = Terms::kScale;

  Plane<4> nibbles[kTileRows];
  Half scales[kTileRows];

  SHOAL_DEVICE void put(uint32_t row, const BlockIQ4_NL& block) {
    nibbles[row] = words_at<4>(block.nibbles);
    scales[row] = block.scale;
  }
  SHOAL_DEVICE WeightGroup get(uint32_t row, uint32_t /*group*/) const {
    return look_up(kIq4Words, nibbles[row], widen_half(scales[row]));
  }
};

template <>
struct Tile<BlockMXFP4> {
  static constexpr Terms kTerms = Terms::kScale;

  Plane<4> nibbles[kTileRows];
  uint8_t exponents[kTileRows];

  SHOAL_DEVICE void put(uint32_t row, const BlockMXFP4& block) {
    nibbles[row] = words_at<4>(block.nibbles);
    exponents[row] = block.exponent;
  }
  SHOAL_DEVICE WeightGroup get(uint32_t row, uint32_t /*group*/) const {
    return look_up(kMxfp4Words, nibbles[row], BlockMXFP4::scale_of(exponents[row]));
  }
};

template <>
struct Tile<BlockIQ4_XS> {
  static constexpr Terms kTerms = Terms::kScale;

  Plane<4> nibbles[8][kTileRows];
  uint64_t heads[kTileRows];  // the scale, and then six bits for each group: its own + 32

  SHOAL_DEVICE void put(uint32_t row, const BlockIQ4_XS& block) {
    uint64_t head = block.scale;
    for (int group = 0; group < 8; ++group) {
      nibbles[group][row] = words_at<4>(block.nibbles[group]);
      head |= static_cast<uint64_t>(block.group_scale(group) + 32) << (16 + 6 * group);
    }
    heads[row] = head;
  }
  SHOAL_DEVICE WeightGroup get(uint32_t row, uint32_t group) const {
    const uint64_t head = heads[row];
    const int group_scale = static_cast<int>(head >> (16 + 6 * group) & 63) - 32;
    return look_up(kIq4Words, nibbles[group][row],
                   widen_half(static_cast<Half>(head)) * static_cast<float>(group_scale));
  }
};

// An entry of four magnitudes is one word, and one of eight is two.
template <uint32_t kEntries, uint32_t kWords>
using GridWords = Pack<Pack<uint32_t, kWords>, kEntries>;

SHOAL_TABLE auto kIq3SWords = std::bit_cast<GridWords<512, 1>>(kIq3SGrid);
SHOAL_TABLE auto kIq3XxsWords = std::bit_cast<GridWords<256, 1>>(kIq3XxsGrid);
SHOAL_TABLE auto kIq2SWords = std::bit_cast<GridWords<1024, 2>>(kIq2SGrid);
SHOAL_TABLE auto kIq2XsWords = std::bit_cast<GridWords<512, 2>>(kIq2XsGrid);
SHOAL_TABLE auto kIq2XxsWords = std::bit_cast<GridWords<256, 2>>(kIq2XxsGrid);

// Sets the codes that entry `index` of a group stands for. No magnitude is zero, so negating one
// carries nothing into the next.
template <uint32_t kWords>
SHOAL_DEVICE void set_codes(uint32_t index, const Pack<uint32_t, kWords> magnitudes, uint32_t signs,
                            WeightGroup& weights) {
  for (uint32_t i = 0; i < kWords; ++i) {
    const uint32_t negative = spread(signs >> (4 * i));
    weights.codes.at[index * kWords + i] = (magnitudes.at[i] ^ negative * 255) + negative;
  }
}

SHOAL_DEVICE int odd_scale(uint32_t nibble) { return static_cast<int>(nibble & 15) * 2 + 1; }
SHOAL_DEVICE uint32_t byte_of(uint32_t word, uint32_t index) { return word >> (8 * index) & 255; }

template <>
struct Tile<BlockIQ3_S> {
  static constexpr Terms kTerms = Terms::kScale;

  Pack<uint32_t, 2> entries[8][kTileRows];
  uint32_t signs[8][kTileRows];
  uint8_t entry_high_bits[8][kTileRows];
  uint32_t scale_nibbles[kTileRows];
  Half scales[kTileRows];

  SHOAL_DEVICE void put(uint32_t row, const BlockIQ3_S& block) {
    for (uint32_t group = 0; group < 8; ++group) {
      entries[group][row] = words_at<2>(block.entries + 8 * group);
      signs[group][row] = word_at(block.signs + 4 * group);
      entry_high_bits[group][row] = block.entry_high_bits[group];
    }
    scale_nibbles[row] = word_at(block.scale_nibbles);
    scales[row] = block.scale;
  }
  SHOAL_DEVICE WeightGroup get(uint32_t row, uint32_t group) const {
    const Pack<uint32_t, 2> low = entries[group][row];
    const uint32_t high = entry_high_bits[group][row];
    const int group_scale = odd_scale(scale_nibbles[row] >> (4 * group));
    WeightGroup weights{{}, widen_half(scales[row]) * static_cast<float>(group_scale)};
    SHOAL_UNROLL
    for (uint32_t i = 0; i < 8; ++i) {
      const uint32_t entry = byte_of(low.at[i / 4], i % 4) | (high >> i & 1) << 8;
      set_codes(i, kIq3SWords.at[entry], signs[group][row] >> (4 * i), weights);
    }
    return weights;
  }
};

template <>
struct Tile<BlockIQ3_XXS> {
  static constexpr Terms kTerms = Terms::kScale;

  Pack<uint32_t, 2> entries[8][kTileRows];
  uint32_t signs_and_scales[8][kTileRows];
  Half scales[kTileRows];

  SHOAL_DEVICE void put(uint32_t row, const BlockIQ3_XXS& block) {
    for (uint32_t group = 0; group < 8; ++group) {
      entries[group][row] = words_at<2>(block.entries + 8 * group);
      signs_and_scales[group][row] = block.groups[group].word();
    }
    scales[row] = block.scale;
  }
  SHOAL_DEVICE WeightGroup get(uint32_t row, uint32_t group) const {
    const Pack<uint32_t, 2> places = entries[group][row];
    const auto rest = std::bit_cast<SignsAndScale>(signs_and_scales[group][row]);
    WeightGroup weights{{}, widen_half(scales[row]) / 4 * static_cast<float>(rest.group_scale())};
    SHOAL_UNROLL
    for (int i = 0; i < 8; ++i) {
      set_codes(i, kIq3XxsWords.at[byte_of(places.at[i / 4], i % 4)],
                rest.signs(i / 2) >> (i % 2 * 4), weights);
    }
    return weights;
  }
};

template <>
struct Tile<BlockIQ2_S> {
  static constexpr Terms kTerms = Terms::kHalfScales;

  Pack<uint32_t, 2> entries_and_signs[8][kTileRows];
  uint16_t rests[8][kTileRows];  // the entries' high pairs, and then the halves' scales
  Half scales[kTileRows];

  SHOAL_DEVICE void put(uint32_t row, const BlockIQ2_S& block) {
    for (uint32_t group = 0; group < 8; ++group) {
      entries_and_signs[group][row] = {
          {word_at(block.entries + 4 * group), word_at(block.signs + 4 * group)}};
      rests[group][row] = block.entry_high_pairs[group] | block.scale_nibbles[group] << 8;
    }
    scales[row] = block.scale;
  }
  SHOAL_DEVICE WeightGroup get(uint32_t row, uint32_t group) const {
    const Pack<uint32_t, 2> both = entries_and_signs[group][row];
    const uint32_t rest = rests[group][row];
    WeightGroup weights{
        {}, widen_half(scales[row]) / 8, 0, {odd_scale(rest >> 8), odd_scale(rest >> 12)}};
    SHOAL_UNROLL
    for (uint32_t i = 0; i < 4; ++i) {
      const uint32_t entry = byte_of(both.at[0], i) | (rest >> (2 * i) & 3) << 8;
      set_codes(i, kIq2SWords.at[entry], both.at[1] >> (8 * i), weights);
    }
    return weights;
  }
};

template <>
struct Tile<BlockIQ2_XS> {
  static constexpr Terms kTerms = Terms::kHalfScales;

  Pack<uint32_t, 2> runs[8][kTileRows];
  uint8_t scale_nibbles[8][kTileRows];
  Half scales[kTileRows];

  SHOAL_DEVICE void put(uint32_t row, const BlockIQ2_XS& block) {
    for (uint32_t group = 0; group < 8; ++group) {
      runs[group][row] = words_at<2>(block.runs + 4 * group);
      scale_nibbles[group][row] = block.scale_nibbles[group];
    }
    scales[row] = block.scale;
  }
  SHOAL_DEVICE WeightGroup get(uint32_t row, uint32_t group) const {
    const Pack<uint32_t, 2> four = runs[group][row];
    const uint32_t nibbles = scale_nibbles[group][row];
    WeightGroup weights{
        {}, widen_half(scales[row]) / 8, 0, {odd_scale(nibbles), odd_scale(nibbles >> 4)}};
    SHOAL_UNROLL
    for (uint32_t i = 0; i < 4; ++i) {
      const uint32_t run = four.at[i / 2] >> (i % 2 * 16);
      set_codes(i, kIq2XsWords.at[run & 511], with_parity(run >> 9 & 127), weights);
    }
    return weights;
  }
};

template <>
struct Tile<BlockIQ2_XXS> {
  static constexpr Terms kTerms = Terms::kScale;

  Pack<uint32_t, 2> groups[8][kTileRows];
  Half scales[kTileRows];

  SHOAL_DEVICE void put(uint32_t row, const BlockIQ2_XXS& block) {
    for (uint32_t group = 0; group < 8; ++group)
      groups[group][row] = words_at<2>(block.groups + group);
    scales[row] = block.scale;
  }
  SHOAL_DEVICE WeightGroup get(uint32_t row, uint32_t group) const {
    const Pack<uint32_t, 2> both = groups[group][row];
    const auto rest = std::bit_cast<SignsAndScale>(both.at[1]);
    WeightGroup weights{{}, widen_half(scales[row]) / 8 * static_cast<float>(rest.group_scale())};
    SHOAL_UNROLL
    for (int i = 0; i < 4; ++i) {
      set_codes(i, kIq2XxsWords.at[byte_of(both.at[0], i)], rest.signs(i), weights);
    }
    return weights;
  }
};

SHOAL_TABLE auto kIq1Words = std::bit_cast<Pack<uint32_t, 2048>>(kIq1Grid);

// Sets the codes, in eighths, that entry `index` of an IQ1 group stands for. They are summed with
// 128 added, so that none is negative and borrows from the next.
SHOAL_DEVICE void set_ternary_codes(uint32_t index, uint32_t entry, bool moved_down,
                                    WeightGroup& weights) {
  const uint32_t levels = kIq1Words.at[entry];
  const uint32_t lowest = moved_down ? (128 - 9) * kEachByte : (128 - 7) * kEachByte;
  for (uint32_t i = 0; i < 2; ++i) {
    const uint32_t eighths = (levels >> (4 * i) & 3 * kEachByte) * 8;
    weights.codes.at[2 * index + i] = (lowest + eighths) ^ 128 * kEachByte;
  }
}

template <>
struct Tile<BlockIQ1_M> {
  static constexpr Terms kTerms = Terms::kHalfScales;

  uint32_t entries[8][kTileRows];
  uint16_t entry_nibbles[8][kTileRows];
  uint64_t heads[kTileRows];  // the scale, and then three bits for each half of a group

  SHOAL_DEVICE void put(uint32_t row, const BlockIQ1_M& block) {
    uint64_t head = block.scale();
    for (uint32_t quad = 0; quad < 4; ++quad) {
      head |= uint64_t{block.quads[quad] & 0xfffU} << (16 + 12 * quad);
    }
    heads[row] = head;
    for (uint32_t group = 0; group < 8; ++group) {
      entries[group][row] = word_at(block.entries + 4 * group);
      entry_nibbles[group][row] =
          block.entry_nibbles[2 * group] | block.entry_nibbles[2 * group + 1] << 8;
    }
  }
  SHOAL_DEVICE WeightGroup get(uint32_t row, uint32_t group) const {
    const uint64_t head = heads[row];
    const uint32_t low = entries[group][row];
    const uint32_t nibbles = entry_nibbles[group][row];
    const auto halves = static_cast<uint32_t>(head >> (16 + 6 * group));
    WeightGroup weights{{},
                        widen_half(static_cast<Half>(head)) / 8,
                        0,
                        {odd_scale(halves & 7), odd_scale(halves >> 3 & 7)}};
    SHOAL_UNROLL
    for (uint32_t i = 0; i < 4; ++i) {
      const uint32_t nibble = nibbles >> (4 * i);
      set_ternary_codes(i, byte_of(low, i) | (nibble & 7) << 8, (nibble & 8) != 0, weights);
    }
    return weights;
  }
};

template <>
struct Tile<BlockIQ1_S> {
  static constexpr Terms kTerms = Terms::kScale;

  uint32_t entries[8][kTileRows];
  uint16_t rests[8][kTileRows];
  Half scales[kTileRows];

  SHOAL_DEVICE void put(uint32_t row, const BlockIQ1_S& block) {
    for (uint32_t group = 0; group < 8; ++group) {
      entries[group][row] = word_at(block.entries + 4 * group);
      rests[group][row] = block.groups[group];
    }
    scales[row] = block.scale;
  }
  SHOAL_DEVICE WeightGroup get(uint32_t row, uint32_t group) const {
    const uint32_t low = entries[group][row];
    const uint32_t rest = rests[group][row];
    const int group_scale = odd_scale(rest >> 12 & 7);
    WeightGroup weights{{}, widen_half(scales[row]) / 8 * static_cast<float>(group_scale)};
    SHOAL_UNROLL
    for (uint32_t i = 0; i < 4; ++i) {
      set_ternary_codes(i, byte_of(low, i) | (rest >> (3 * i) & 7) << 8, rest >> 15 != 0, weights);
    }
    return weights;
  }
};

}  // namespace shoal::gpu
