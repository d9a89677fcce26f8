// For each quantized type: how to get the codes and scales of a strip of rows out of a tile.
// block_product.h says what they mean, and grid_unpackers.h and ternary_unpackers.h have the types
// with a grid.
//
// An Unpacker has, where its type has those terms:
//   scale, min_scale           floats
//   four_scales, four_mins     those of four groups, as the signed bytes of a lane
//   codes<word>(period)        four consecutive codes, as the unsigned bytes of a lane
// The packing of codes repeats with a period, so kernels loop over periods and unroll their words.
#pragma once

#include "engine/backend/cpu/kernels/block_product.h"

namespace shoal::cpu {

struct CodeFormat {
  int bits;
  int zero = 0;  // or, if there is none, the type has minimums
  int group = 32;
  int period = 32;
  // Whether it gets batch kernels of its own and a wider one for decode, which are slow to compile.
  bool popular = false;
};

template <typename Isa, typename Block, CodeFormat kCodeFormat>
struct UnpackerOf : BitFields<Isa> {
  static constexpr CodeFormat kFormat = kCodeFormat;
  using Arithmetic =
      BlockProduct<Isa, typename Isa::template Dot<kFormat.bits, kFormat.zero>, Block::kValues,
                   kFormat.group, kFormat.zero != 0 ? Centring::kZeroCode : Centring::kMinimums>;

  Strip<Isa> strip;

  SHOAL_INLINE auto scale() const { return strip.halves(offsetof(Tiled<Block>, scale)); }

 protected:
  // Of 32 codes in 16 bytes: the low nibbles, and then the high.
  SHOAL_INLINE auto split_nibbles(size_t offset, int word) const {
    return this->bits(strip.words(offset + word % 4 * 4), word / 4 * 4, 4);
  }
  // Of 256 codes in 64 bytes, in runs of 32.
  SHOAL_INLINE auto split_pairs(size_t offset, size_t run, int word) const {
    return this->bits(strip.words(offset + run / 4 * 32 + 4 * word), run % 4 * 2, 2);
  }
  // Of consecutive fields of four bits, from field 4 * quad on.
  SHOAL_INLINE auto four_nibbles(size_t offset, int quad) const {
    return this->template spread<4>(strip.words(offset + quad / 2 * 4) >> (quad % 2 * 16));
  }
};

template <typename Isa, typename Block>
struct Unpacker;

template <typename Isa>
struct Unpacker<Isa, BlockQ8_0>
    : UnpackerOf<Isa, BlockQ8_0, {.bits = 8, .zero = 128, .popular = true}> {
  template <int kWord>
  SHOAL_INLINE auto codes(size_t /*period*/) const {
    return this->strip.words(offsetof(BlockQ8_0, codes) + 4 * kWord) ^ 0x80808080U;
  }
};

// Q4_0, Q4_1, Q5_0 and Q5_1.
template <typename Isa, typename Block, CodeFormat kCodes>
struct NibblesUnpacker : UnpackerOf<Isa, Block, kCodes> {
  SHOAL_INLINE auto min_scale() const { return -this->strip.halves(offsetof(Block, offset)); }
  template <int kWord>
  SHOAL_INLINE auto codes(size_t /*period*/) const {
    const auto low = this->split_nibbles(offsetof(Block, nibbles), kWord);
    if constexpr (kCodes.bits == 5) {
      const auto high = this->strip.words(offsetof(Block, high_bits));
      return low | (this->template masks<4 * kWord>(high) & 16 * kEachByte);
    } else {
      return low;
    }
  }
};

template <typename Isa>
struct Unpacker<Isa, BlockQ4_0>
    : NibblesUnpacker<Isa, BlockQ4_0, {.bits = 4, .zero = 8, .popular = true}> {};
template <typename Isa>
struct Unpacker<Isa, BlockQ4_1> : NibblesUnpacker<Isa, BlockQ4_1, {.bits = 4}> {};
template <typename Isa>
struct Unpacker<Isa, BlockQ5_0> : NibblesUnpacker<Isa, BlockQ5_0, {.bits = 5, .zero = 16}> {};
template <typename Isa>
struct Unpacker<Isa, BlockQ5_1> : NibblesUnpacker<Isa, BlockQ5_1, {.bits = 5, .popular = true}> {};

template <typename Isa>
struct Unpacker<Isa, BlockQ2_0>
    : UnpackerOf<Isa, BlockQ2_0, {.bits = 2, .zero = 1, .group = 64, .period = 64}> {
  template <int kWord>
  SHOAL_INLINE auto codes(size_t /*period*/) const {
    const auto bytes = this->strip.words(offsetof(BlockQ2_0, pairs) + kWord / 4 * 4);
    return this->template spread<2>(bytes >> (kWord % 4 * 8));
  }
};

template <typename Isa>
struct Unpacker<Isa, BlockQ2_K> : UnpackerOf<Isa, BlockQ2_K, {.bits = 2, .group = 16}> {
  SHOAL_INLINE auto min_scale() const { return this->strip.halves(offsetof(BlockQ2_K, min_scale)); }
  SHOAL_INLINE auto four_scales(int quad) const { return this->bits(both(quad), 0, 4); }
  SHOAL_INLINE auto four_mins(int quad) const { return this->bits(both(quad), 4, 4); }
  template <int kWord>
  SHOAL_INLINE auto codes(size_t period) const {
    return this->split_pairs(offsetof(BlockQ2_K, pairs), period, kWord);
  }

 private:
  SHOAL_INLINE auto both(int quad) const {
    return this->strip.words(offsetof(BlockQ2_K, scales_and_mins) + 4 * quad);
  }
};

template <typename Isa>
struct Unpacker<Isa, BlockQ3_K> : UnpackerOf<Isa, BlockQ3_K, {.bits = 3, .zero = 4, .group = 16}> {
  SHOAL_INLINE auto four_scales(int quad) const {
    const auto low = this->strip.words(offsetof(BlockQ3_K, scale_nibbles) + quad % 2 * 4);
    const auto high = this->strip.words(offsetof(BlockQ3_K, scale_pairs));
    return this->minus(this->bits(low, quad / 2 * 4, 4) | this->bits(high, 2 * quad, 2, 4), 32);
  }
  template <int kWord>
  SHOAL_INLINE auto codes(size_t period) const {
    const auto high = this->strip.words(offsetof(BlockQ3_K, high_bits) + 4 * kWord);
    return this->split_pairs(offsetof(BlockQ3_K, pairs), period, kWord) |
           this->bits(high, period, 1) << 2;
  }
};

// Q4_K and Q5_K.
template <typename Isa, typename Block, int kCodeBits>
struct GroupScalesUnpacker
    : UnpackerOf<Isa, Block, {.bits = kCodeBits, .period = 64, .popular = true}> {
  SHOAL_INLINE auto scale() const { return this->strip.halves(offsetof(GroupScales, scale)); }
  SHOAL_INLINE auto min_scale() const {
    return this->strip.halves(offsetof(GroupScales, min_scale));
  }
  SHOAL_INLINE auto four_scales(int quad) const { return four_groups(quad, 0); }
  SHOAL_INLINE auto four_mins(int quad) const { return four_groups(quad, 1); }
  template <int kWord>
  SHOAL_INLINE auto codes(size_t period) const {
    const auto bytes = this->strip.words(offsetof(Block, nibbles) + period * 32 + kWord % 8 * 4);
    const auto low = this->bits(bytes, kWord / 8 * 4, 4);
    if constexpr (kCodeBits == 5) {
      const auto high = this->strip.words(offsetof(Block, high_bits) + kWord % 8 * 4);
      return low | this->bits(high, 2 * period + kWord / 8, 1) << 4;
    } else {
      return low;
    }
  }

 private:
  // The scales are field 0, and the minimums field 1.
  SHOAL_INLINE auto four_groups(int quad, int field) const {
    constexpr size_t kPacked = offsetof(GroupScales, packed);
    const auto first = this->strip.words(kPacked + 4 * field);
    if (quad == 0) return this->bits(first, 0, 6);
    return this->bits(this->strip.words(kPacked + 8), 4 * field, 4) | this->bits(first, 6, 2, 4);
  }
};

template <typename Isa>
struct Unpacker<Isa, BlockQ4_K> : GroupScalesUnpacker<Isa, BlockQ4_K, 4> {};
template <typename Isa>
struct Unpacker<Isa, BlockQ5_K> : GroupScalesUnpacker<Isa, BlockQ5_K, 5> {};

template <typename Isa>
struct Unpacker<Isa, BlockQ6_K>
    : UnpackerOf<Isa, BlockQ6_K,
                 {.bits = 6, .zero = 32, .group = 16, .period = 128, .popular = true}> {
  SHOAL_INLINE auto four_scales(int quad) const {
    return this->strip.words(offsetof(TiledQ6_K, group_scales) + 4 * quad);
  }
  template <int kWord>
  SHOAL_INLINE auto codes(size_t period) const {
    const size_t group = offsetof(TiledQ6_K, groups) + (period * 8 + kWord / 4) * 12;
    if constexpr (kWord % 4 < 3) {
      return this->bits(this->strip.words(group + kWord % 4 * 4), 0, 6);
    } else {
      return this->bits(this->strip.words(group), 6, 2, 4) |
             this->bits(this->strip.words(group + 4), 6, 2, 2) |
             this->bits(this->strip.words(group + 8), 6, 2);
    }
  }
};

// The codes that the values of a nibble stand for.
struct CodeTable {
  uint8_t codes[16];
};

consteval CodeTable codes_of(const int8_t (&levels)[16], int zero) {
  CodeTable table{};
  for (int i = 0; i < 16; ++i) table.codes[i] = static_cast<uint8_t>(levels[i] + zero);
  return table;
}

// IQ4_NL, IQ4_XS and MXFP4.
template <typename Isa, typename Block, CodeFormat kCodes, const int8_t (&kLevels)[16]>
struct LevelsUnpacker : UnpackerOf<Isa, Block, kCodes> {
  static constexpr CodeTable kTable = codes_of(kLevels, kCodes.zero);

  template <int kWord>
  SHOAL_INLINE auto codes(size_t period) const {
    return Isa::lookup(kTable.codes,
                       this->split_nibbles(offsetof(Block, nibbles) + period * 16, kWord));
  }
};

template <typename Isa>
struct Unpacker<Isa, BlockIQ4_NL>
    : LevelsUnpacker<Isa, BlockIQ4_NL, {.bits = 8, .zero = 128}, kIq4Levels> {};

template <typename Isa>
struct Unpacker<Isa, BlockIQ4_XS>
    : LevelsUnpacker<Isa, BlockIQ4_XS, {.bits = 8, .zero = 128}, kIq4Levels> {
  SHOAL_INLINE auto four_scales(int quad) const {
    const auto pairs =
        this->strip.template narrow_integers<uint16_t>(offsetof(BlockIQ4_XS, scale_pairs));
    return this->minus(this->four_nibbles(offsetof(BlockIQ4_XS, scale_nibbles), quad) |
                           this->template spread<2>(pairs >> (8 * quad)) << 4,
                       32);
  }
};

template <typename Isa>
struct Unpacker<Isa, BlockMXFP4>
    : LevelsUnpacker<Isa, BlockMXFP4, {.bits = 5, .zero = 16, .popular = true}, kMxfp4Levels> {
  SHOAL_INLINE auto scale() const {
    const auto biased =
        this->strip.template narrow_integers<uint8_t>(offsetof(BlockMXFP4, exponent));
    return reinterpret_cast<typename Isa::Floats>(biased < 2 ? (biased + 1) << 21
                                                             : (biased - 1) << 23);
  }
};

}  // namespace shoal::cpu
