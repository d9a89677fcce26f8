// Unpackers for the types whose magnitudes are entries of a grid, with signs stored apart.
#pragma once

#include "engine/backend/cpu/kernels/unpackers.h"

namespace shoal::cpu {

// A grid, folded so that the low byte of an index can be used just as it lies in memory. A
// magnitude is one of a few levels, so a byte has room for those of all the entries that share that
// low byte, and the index's high bits only say how far to shift.
template <typename Entry, int kEntries>
struct FoldedGrid {
  static constexpr int kEntryWords = sizeof(Entry) / 4;
  static constexpr int kLevelBits = kEntryWords == 1 ? 4 : 2;
  // What one word of an entry takes of each byte.
  static constexpr int kWordBits = kEntries / 256 * kLevelBits;

  WordTable levels[(kEntryWords * kWordBits + 7) / 8]{};
  // Of level n and, at 15 - n, of its negative.
  CodeTable table{};

  // Magnitudes are divided by `unit`.
  consteval FoldedGrid(const Entry (&grid)[kEntries], int unit, int zero) {
    int found = 0;
    for (int entry = 0; entry < kEntries; ++entry) {
      for (int i = 0; i < 4 * kEntryWords; ++i) {
        const int magnitude = static_cast<uint8_t>(grid[entry] >> (8 * i)) / unit;
        int level = 0;
        while (level < found && table.codes[level] != zero + magnitude) ++level;
        if (level == found) ++found;
        table.codes[level] = static_cast<uint8_t>(zero + magnitude);
        table.codes[15 - level] = static_cast<uint8_t>(zero - magnitude);
        const int bit = i / 4 * kWordBits + entry / 256 * kLevelBits;
        const uint32_t field = static_cast<uint32_t>(level) << (i % 4 * 8 + bit % 8);
        levels[bit / 8].words[entry % 256] |= field;
        levels[bit / 8].halves[0][entry % 256] |= field & 0xffff;
        levels[bit / 8].halves[1][entry % 256] |= field >> 16;
      }
    }
  }
};

// A value is the stored scale over kDivisor, times the group's scale and the grid's magnitude.
// Magnitudes that are all multiples of kUnit are divided by it, to fit in fewer bits.
template <typename Isa, typename Block, CodeFormat kCodes, const auto& kSource, int kDivisor,
          int kUnit = 1>
struct GridUnpacker : UnpackerOf<Isa, Block, kCodes> {
  using Words = typename Isa::Words;
  static constexpr FoldedGrid kGrid{kSource, kUnit, kCodes.zero};

  SHOAL_INLINE auto scale() const {
    return this->strip.halves(offsetof(Block, scale)) * (static_cast<float>(kUnit) / kDivisor);
  }

 protected:
  // Word kPart of an entry, whose index has its low byte in the word at `word_offset` and its other
  // bits in `high`, from bit kHigh on. `negative` has a mask for each value.
  template <int kPart, int kHigh = 0>
  SHOAL_INLINE Words entry(size_t word_offset, int byte, Words negative,
                           Words high = Words{}) const {
    constexpr int kBit = kPart * kGrid.kWordBits;
    constexpr int kLog = kGrid.kLevelBits / 2;
    Words levels = Isa::gather(kGrid.levels[kBit / 8], this->strip.field(word_offset, 4), byte);
    levels >>= kBit % 8;
    if constexpr (kGrid.kWordBits != kGrid.kLevelBits) {
      const Words moved =
          kHigh >= kLog ? high >> ((kHigh - kLog) & 31) : high << ((kLog - kHigh) & 31);
      levels >>= moved & (kGrid.kWordBits - kGrid.kLevelBits);
    }
    if constexpr (kGrid.kLevelBits == 2) levels &= 3 * kEachByte;
    return Isa::lookup(kGrid.table.codes, (levels ^ negative) & 15 * kEachByte);
  }

  // Gives each byte of seven signs the eighth, which makes the count of negative values even.
  SHOAL_INLINE static Words with_parity(Words sevens) {
    Words parity = sevens ^ sevens << 4;
    parity ^= parity << 2;
    parity ^= parity << 1;
    return sevens | (parity & 0x80 * kEachByte);
  }

  // Of a SignsAndScale.
  template <int kWord>
  SHOAL_INLINE Words group_signs(size_t offset) const {
    return this->template masks<4 * kWord>(
        with_parity(this->template spread<7>(this->strip.words(offset))));
  }
  // Of four SignsAndScales that lie `stride` apart.
  SHOAL_INLINE Words top_scales(size_t offset, size_t stride) const {
    Words nibbles{};
    for_each<4>([&](int i) SHOAL_INLINE {
      nibbles |= this->strip.words(offset + i * stride) >> 28 << (8 * i);
    });
    return this->odd(nibbles);
  }
};

template <typename Isa>
struct Unpacker<Isa, BlockIQ3_S>
    : GridUnpacker<Isa, BlockIQ3_S, {.bits = 5, .zero = 16}, kIq3SGrid, 1> {
  SHOAL_INLINE auto four_scales(int quad) const {
    return this->odd(this->four_nibbles(offsetof(BlockIQ3_S, scale_nibbles), quad));
  }
  template <int kWord>
  SHOAL_INLINE auto codes(size_t period) const {
    const auto signs = this->strip.words(offsetof(BlockIQ3_S, signs) + 4 * period);
    const auto high = this->strip.words(offsetof(BlockIQ3_S, entry_high_bits) + period / 4 * 4);
    return this->template entry<0, kWord>(
        offsetof(BlockIQ3_S, entries) + 8 * period + kWord / 4 * 4, kWord % 4,
        this->template masks<4 * kWord>(signs), high >> static_cast<int>(period % 4 * 8));
  }
};

template <typename Isa>
struct Unpacker<Isa, BlockIQ3_XXS>
    : GridUnpacker<Isa, BlockIQ3_XXS, {.bits = 6, .zero = 32}, kIq3XxsGrid, 4, 2> {
  static constexpr size_t kGroups = offsetof(BlockIQ3_XXS, groups);

  SHOAL_INLINE auto four_scales(int quad) const { return this->top_scales(kGroups + 16 * quad, 4); }
  template <int kWord>
  SHOAL_INLINE auto codes(size_t period) const {
    return this->template entry<0>(offsetof(BlockIQ3_XXS, entries) + 8 * period + kWord / 4 * 4,
                                   kWord % 4,
                                   this->template group_signs<kWord>(kGroups + 4 * period));
  }
};

template <typename Isa>
struct Unpacker<Isa, BlockIQ2_S>
    : GridUnpacker<Isa, BlockIQ2_S, {.bits = 7, .zero = 64, .group = 16}, kIq2SGrid, 8> {
  SHOAL_INLINE auto four_scales(int quad) const {
    return this->odd(this->four_nibbles(offsetof(BlockIQ2_S, scale_nibbles), quad));
  }
  template <int kWord>
  SHOAL_INLINE auto codes(size_t period) const {
    const auto signs = this->strip.words(offsetof(BlockIQ2_S, signs) + 4 * period);
    const auto high = this->strip.words(offsetof(BlockIQ2_S, entry_high_pairs) + period / 4 * 4);
    return this->template entry<kWord % 2, kWord / 2 * 2>(
        offsetof(BlockIQ2_S, entries) + 4 * period, kWord / 2,
        this->template masks<4 * kWord>(signs), high >> static_cast<int>(period % 4 * 8));
  }
};

template <typename Isa>
struct Unpacker<Isa, BlockIQ2_XS>
    : GridUnpacker<Isa, BlockIQ2_XS, {.bits = 7, .zero = 64, .group = 16}, kIq2XsGrid, 8> {
  SHOAL_INLINE auto four_scales(int quad) const {
    return this->odd(this->four_nibbles(offsetof(BlockIQ2_XS, scale_nibbles), quad));
  }
  template <int kWord>
  SHOAL_INLINE auto codes(size_t period) const {
    constexpr int kRun = kWord / 2 % 2;
    const size_t offset = offsetof(BlockIQ2_XS, runs) + 8 * period + kWord / 4 * 4;
    const auto runs = this->strip.words(offset);
    const auto signs = this->with_parity(runs >> 9 & 0x007f007f);
    return this->template entry<kWord % 2, 16 * kRun + 8>(
        offset, 2 * kRun, this->template masks<16 * kRun + kWord % 2 * 4>(signs), runs);
  }
};

template <typename Isa>
struct Unpacker<Isa, BlockIQ2_XXS>
    : GridUnpacker<Isa, BlockIQ2_XXS, {.bits = 7, .zero = 64}, kIq2XxsGrid, 8> {
  static constexpr size_t kEntries = offsetof(BlockIQ2_XXS, groups);
  static constexpr size_t kRest = kEntries + offsetof(BlockIQ2_XXS::Group, rest);

  SHOAL_INLINE auto four_scales(int quad) const { return this->top_scales(kRest + 32 * quad, 8); }
  template <int kWord>
  SHOAL_INLINE auto codes(size_t period) const {
    return this->template entry<kWord % 2>(kEntries + 8 * period, kWord / 2,
                                           this->template group_signs<kWord>(kRest + 8 * period));
  }
};

}  // namespace shoal::cpu
