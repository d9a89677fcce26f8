// The walk over a Product that every weight type shares.
#pragma once

#include "engine/backend/cpu/kernels.h"
#include "engine/backend/cpu/kernels/simd.h"
#include "engine/backend/cpu/kernels/unpackers.h"

namespace shoal::cpu {

// Far enough ahead to cover the latency of memory, which the hardware's own prefetcher does not.
inline constexpr size_t kPrefetchDistance = 8192;

// Fetches weights a little at a time, so that memory is read at an even pace beside the arithmetic.
template <typename Isa>
struct Prefetcher {
  const std::byte* next;
  size_t pace;

  // `kSoon` fetches into the first-level cache, which has no room for what is needed much later.
  template <bool kSoon, int kTimes = 1>
  SHOAL_INLINE void advance() {
    unroll<kTimes>([&](auto /*time*/) SHOAL_INLINE {
      __builtin_prefetch(next, 0, kSoon ? 3 : 2);
      next += pace;
    });
  }
};

// The rows that a kernel has in hand.
template <typename Isa, int kStrips>
struct Strips {
  static constexpr size_t kRows = kStrips * Isa::kLanes;
  static constexpr size_t kTiles = (kRows + kTileRows - 1) / kTileRows;

  Strip<Isa> each[kStrips];
  size_t tile_bytes;
  Prefetcher<Isa> prefetcher;
  bool begins_tile;

  // For a kernel that will advance the prefetcher `times` times for these rows. Weights that are
  // read once and in order are fetched just ahead; otherwise the next tiles are fetched meanwhile.
  SHOAL_INLINE void pace_prefetcher(size_t times, bool read_once) {
    const size_t lead = read_once && kRows == kTileRows ? kPrefetchDistance : kTiles * tile_bytes;
    if (begins_tile) prefetcher.next = each[0].block + lead;
    prefetcher.pace = (tile_bytes * kRows / kTileRows + times - 1) / times;
  }
};

// Calls `multiply(strips, totals)` for each kStrips strips of rows, and stores the totals, which
// begin at zero and are indexed by token and then by strip.
template <typename Isa, typename Block, int kStrips, typename Multiply>
SHOAL_INLINE inline void walk_product(const Product& product, Multiply multiply) {
  using V = Simd<Isa>;
  Strips<Isa, kStrips> strips{.tile_bytes = size_t{product.columns} / Block::kValues *
                                            sizeof(Block) * kTileRows};
  typename V::Floats totals[kMaxProductTokens][kStrips];
  for (uint32_t first_row = 0; first_row < product.rows; first_row += strips.kRows) {
    // A strip past the last row repeats the first, and is not stored.
    for (uint32_t s = 0; s < kStrips; ++s) {
      const uint32_t wanted = first_row + s * V::kLanes;
      const uint32_t row = wanted < product.rows ? wanted : first_row;
      strips.each[s] = {product.tiles + row / kTileRows * strips.tile_bytes, row % kTileRows};
    }
    strips.begins_tile = first_row % kTileRows == 0;
    for (uint32_t t = 0; t < product.tokens; ++t) {
      unroll<kStrips>([&](auto s) SHOAL_INLINE { totals[t][s] = typename V::Floats{}; });
      __builtin_prefetch(product.outputs[t] + first_row, 1, 2);
      if (strips.kTiles > 1) __builtin_prefetch(product.outputs[t] + first_row + kTileRows, 1, 2);
    }
    multiply(strips, totals);
    for (uint32_t t = 0; t < product.tokens; ++t) {
      for (uint32_t s = 0, row = first_row; s < kStrips && row < product.rows;
           ++s, row += V::kLanes) {
        float* to = product.outputs[t] + row;
        const uint32_t left = product.rows - row;
        V::store(to, product.accumulate ? V::load(to, left) + totals[t][s] : totals[t][s], left);
      }
    }
  }
}

}  // namespace shoal::cpu
