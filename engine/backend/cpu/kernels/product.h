// The walk over a Product that every weight type shares.
#pragma once

#include "engine/backend/cpu/kernels.h"
#include "engine/backend/cpu/kernels/simd.h"
#include "engine/backend/cpu/kernels/unpackers.h"

namespace shoal::cpu {

// Far enough ahead to cover the latency of memory, which the hardware's own prefetcher does not.
inline constexpr size_t kPrefetchDistance = 4096;

// Multiplies kStrips strips of rows by every token, a register-full of tokens at a time.
// `Kernel::multiply(strips, inputs, columns, sums)` does one register-full.
template <typename Isa, typename Block, typename Kernel, int kStrips, int kMaxTokens>
void walk_product(const Product& product) {
  using V = Simd<Isa>;
  const size_t tile_bytes = size_t{product.columns} / Block::kValues * sizeof(Block) * kTileRows;
  for (uint32_t first_row = 0; first_row < product.rows; first_row += kStrips * V::kLanes) {
    // A strip past the last row repeats the first, and is not stored.
    Strip<Isa> strips[kStrips];
    for (uint32_t s = 0; s < kStrips; ++s) {
      const uint32_t wanted = first_row + s * V::kLanes;
      const uint32_t row = wanted < product.rows ? wanted : first_row;
      strips[s] = {product.tiles + row / kTileRows * tile_bytes,
                   V::kLanes == kTileRows ? 0 : row % kTileRows};
    }
    in_even_runs<kMaxTokens>(product.tokens, [&](uint32_t first_token, auto tokens) SHOAL_INLINE {
      typename V::Floats sums[kStrips][tokens];
      Kernel::multiply(strips, product.inputs + first_token, product.columns, sums);
      for (uint32_t s = 0, row = first_row; s < kStrips && row < product.rows;
           ++s, row += V::kLanes) {
        const uint32_t left = product.rows - row;
        for (int t = 0; t < tokens; ++t) {
          float* to = product.outputs[first_token + t] + row;
          V::store(to, product.accumulate ? V::load(to, left) + sums[s][t] : sums[s][t], left);
        }
      }
    });
  }
}

}  // namespace shoal::cpu
