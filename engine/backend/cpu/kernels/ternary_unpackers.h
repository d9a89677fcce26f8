// Unpackers for IQ1_S and IQ1_M, whose values are a grid's -1, 0 or 1, moved by an eighth.
#pragma once

#include "engine/backend/cpu/kernels/unpackers.h"

namespace shoal::cpu {

// Codes count eighths from -9. So bits 3 and 4 are the grid's value plus one, and bit 1 is set if
// the value is moved up.
template <typename Isa, typename Block, int kGroup>
struct TernaryUnpacker : UnpackerOf<Isa, Block, {.bits = 5, .zero = 9, .group = kGroup}> {
  using Words = typename Isa::Words;

 protected:
  // One of an array of 16-bit fields, at the bottom of each lane. Another may lie above it.
  SHOAL_INLINE Words sixteen_bits(size_t offset, size_t index) const {
    return this->strip.words(offset + index / 2 * 4) >> static_cast<int>(index % 2 * 16);
  }

  // `rest` has the three high bits of the word's entry from bit kHigh on, and its sign at kSign.
  template <int kWord, int kHigh, int kSign>
  SHOAL_INLINE Words ternary_codes(size_t period, Words rest) const {
    const Words low = this->strip.words(offsetof(Block, entries) + 4 * period);
    const Words entries = look_up((low >> (kWord / 2 * 8) & 255) | (rest << 8 >> kHigh & 0x700));
    const auto moved_up = reinterpret_cast<typename Isa::Ints>(~rest << (31 - kSign)) >> 31;
    return this->bits(entries, kWord % 2 * 4, 2, 3) |
           (reinterpret_cast<Words>(moved_up) & 2 * kEachByte);
  }

 private:
  // By plain loads, since this grid is too large for permutes to gain much. An entry's two words
  // share them, once the compiler has merged the calls.
  SHOAL_INLINE static Words look_up(Words indices) {
    return [&]<int... kLane>(std::integer_sequence<int, kLane...>) SHOAL_INLINE {
      return Words{kIq1Grid[indices[kLane]]...};
    }(std::make_integer_sequence<int, Isa::kLanes>());
  }
};

template <typename Isa>
struct Unpacker<Isa, BlockIQ1_S> : TernaryUnpacker<Isa, BlockIQ1_S, 32> {
  static constexpr size_t kGroups = offsetof(BlockIQ1_S, groups);

  SHOAL_INLINE auto scale() const { return this->strip.halves(offsetof(BlockIQ1_S, scale)) / 8; }
  SHOAL_INLINE auto four_scales(int quad) const {
    typename Isa::Words scales{};
    for_each<4>([&](int i) SHOAL_INLINE {
      scales |= (this->sixteen_bits(kGroups, 4 * quad + i) >> 12 & 7) << (8 * i);
    });
    return this->odd(scales);
  }
  template <int kWord>
  SHOAL_INLINE auto codes(size_t period) const {
    return this->template ternary_codes<kWord, kWord / 2 * 3, 15>(
        period, this->sixteen_bits(kGroups, period));
  }
};

template <typename Isa>
struct Unpacker<Isa, BlockIQ1_M> : TernaryUnpacker<Isa, BlockIQ1_M, 16> {
  SHOAL_INLINE auto scale() const {
    typename Isa::Words nibbles{};
    for_each<4>([&](int quad)
                    SHOAL_INLINE { nibbles |= (quad_bits(quad) >> 12 & 15) << (4 * quad); });
    const auto halves = __builtin_convertvector(nibbles, typename Isa::Shorts);
    return Isa::load_halves(&halves) / 8;
  }
  SHOAL_INLINE auto four_scales(int quad) const {
    return this->odd(this->template spread<3>(quad_bits(quad)));
  }
  template <int kWord>
  SHOAL_INLINE auto codes(size_t period) const {
    return this->template ternary_codes<kWord, kWord / 2 * 4, kWord / 2 * 4 + 3>(
        period, this->sixteen_bits(offsetof(BlockIQ1_M, entry_nibbles), period));
  }

 private:
  SHOAL_INLINE auto quad_bits(int quad) const {
    return this->sixteen_bits(offsetof(BlockIQ1_M, quads), quad);
  }
};

}  // namespace shoal::cpu
