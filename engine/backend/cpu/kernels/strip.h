// Reading a tile of weights, a vector's worth of rows at a time.
#pragma once

#include "engine/backend/cpu/kernels/simd.h"
#include "engine/backend/cpu/tiles.h"

namespace shoal::cpu {

// Some rows of a tile, one to a lane, at one block. Offsets are those in a `Tiled` block.
template <typename Isa>
struct Strip {
  using V = Simd<Isa>;
  using Words = typename V::Words;

  const std::byte* block;
  size_t first_row;

  // Where the first of these rows has a field of `size` bytes.
  SHOAL_INLINE const std::byte* field(size_t offset, size_t size) const {
    return block + offset * kTileRows + (V::kLanes == kTileRows ? 0 : first_row * size);
  }
  SHOAL_INLINE Words words(size_t offset) const {
    return V::template read<Words>(field(offset, 4));
  }
  SHOAL_INLINE typename V::Floats halves(size_t offset) const {
    return V::load_halves(field(offset, 2));
  }
  template <typename Integer>
  SHOAL_INLINE Words narrow_integers(size_t offset) const {
    using Narrow = typename VectorOf<Integer, V::kLanes>::Type;
    return __builtin_convertvector(V::template read<Narrow>(field(offset, sizeof(Integer))), Words);
  }
};

inline constexpr uint32_t kEachByte = 0x01010101;

// Ways to take apart the four bytes of each lane.
template <typename Isa>
struct BitFields {
  using V = Simd<Isa>;
  using Words = typename V::Words;

  // From each byte, `count` bits beginning at `first`.
  SHOAL_INLINE static Words bits(Words bytes, int first, int count) {
    return (bytes >> first) & (((1U << count) - 1) * kEachByte);
  }
  // The same, moved to begin at `to`. `first` should be a constant.
  SHOAL_INLINE static Words bits(Words bytes, int first, int count, int to) {
    const Words moved = first >= to ? bytes >> (first - to) : bytes << (to - first);
    return moved & ((((1U << count) - 1) << to) * kEachByte);
  }

  // A byte of ones or zeros for each of the four bits from kFirst on.
  template <int kFirst>
  SHOAL_INLINE static Words masks(Words word) {
    using Bytes = typename V::Bytes;
    const auto wanted = reinterpret_cast<Bytes>(Words{} + (0x08040201U << kFirst % 8));
    return reinterpret_cast<Words>(
        (reinterpret_cast<Bytes>(V::template repeat_byte<kFirst / 8>(word)) & wanted) == wanted);
  }

  // A byte for each of the first four fields of kBits bits.
  template <int kBits>
  SHOAL_INLINE static Words spread(Words word) {
    constexpr uint32_t kOne = (1U << kBits) - 1;
    constexpr uint32_t kTwo = (1U << 2 * kBits) - 1;
    const Words pairs = (word & kTwo) | (word << (16 - 2 * kBits) & kTwo << 16);
    return (pairs & kOne * 0x10001) | (pairs << (8 - kBits) & kOne * 0x1000100);
  }

  // Twice each byte, plus one.
  SHOAL_INLINE static Words odd(Words bytes) { return bytes + bytes + kEachByte; }

  SHOAL_INLINE static Words minus(Words bytes, int8_t amount) {
    return reinterpret_cast<Words>(reinterpret_cast<typename V::Bytes>(bytes) - amount);
  }
};

}  // namespace shoal::cpu
