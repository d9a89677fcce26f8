// The walk over a Product that every weight type shares. It goes through the columns a panel at a
// time, and each panel of each tile meets every token.
#pragma once

#include "engine/backend/cpu/kernels.h"
#include "engine/backend/cpu/kernels/strip.h"

namespace shoal::cpu {

// Fetches the next panels of all the tiles, a little at a time, so that memory is read in several
// streams and at an even pace beside the arithmetic. They go to the first-level cache: on a Zen 5,
// products run a tenth slower through the second, and slower too from farther ahead.
template <typename Isa>
struct Prefetcher {
  const std::byte* next;
  ptrdiff_t others[kStreams - 1];  // from `next`
  size_t pace;

  // How many advances it takes to touch every line of so many bytes.
  static constexpr size_t advances_for(size_t bytes) {
    return ceil_div<size_t>(bytes, 64 * kStreams);
  }

  SHOAL_INLINE void aim(const Band& band, size_t offset) {
    next = band.tiles[0] + offset;
    for_each<kStreams - 1>([&](int i)
                               SHOAL_INLINE { others[i] = band.tiles[i + 1] - band.tiles[0]; });
  }
  SHOAL_INLINE void advance() {
    __builtin_prefetch(next);
    for_each<kStreams - 1>([&](int i) SHOAL_INLINE { __builtin_prefetch(next + others[i]); });
    next += pace;
    // Or the compiler keeps a pointer on the stack for every prefetch of an unrolled loop.
    asm volatile("" : "+r"(next));
  }
};

// Some columns of a shelf, which is kStrips strips of rows.
template <typename Isa, int kStrips>
struct Panel {
  static constexpr uint32_t kRows = kStrips * Isa::kLanes;

  Strip<Isa> strips[kStrips];  // at the first block
  size_t first_block;
  size_t blocks;
  Prefetcher<Isa> prefetcher;
  size_t repeats;                              // see `Method`
  typename Isa::Ints unpacked[kStrips * 160];  // room for the type that needs most
};

// How to multiply by one type of weights.
template <typename Isa, int kStrips>
struct Method {
  using Totals = typename Isa::Floats[kStrips];  // of a token
  using Pass = void (*)(Panel<Isa, kStrips>& panel, const std::byte* const* inputs, Totals* totals);

  uint32_t block_values;
  uint32_t block_bytes;
  uint32_t panel_blocks;
  // If there is one, it precedes a panel's passes, and may fill `unpacked`.
  void (*unpack)(Panel<Isa, kStrips>& panel) = nullptr;
  // They add a panel's products to the totals of one token, two, and so on.
  Pass passes[8] = {};
  uint32_t most_tokens = 0;
  // How often these advance the prefetcher in a whole panel. After `unpack`, a pass makes each of
  // its advances `repeats` times, since the fewer the passes, the more each must fetch.
  uint32_t unpack_advances = 0;
  uint32_t pass_advances = 0;
};

// The tokens of an expert lie far apart, and its rows are so short that waiting for each token's
// outputs would take a good part of a product. Rows of outputs fall into the same few sets of the
// first-level cache, so they go only to the second.
template <typename Isa, uint32_t kRows>
SHOAL_INLINE inline void prefetch_outputs(float* const* outputs, uint32_t tokens,
                                          uint32_t first_row) {
  for (uint32_t t = 0; t < tokens; ++t) {
    for (uint32_t row = 0; row < kRows; row += kLineFloats) {
      __builtin_prefetch(outputs[t] + first_row + row, 0, 2);
    }
  }
}

template <typename Isa, int kStrips>
[[gnu::noinline]] void walk_product(const Product& product, const Method<Isa, kStrips>& method) {
  using V = Simd<Isa>;
  constexpr uint32_t kRows = Panel<Isa, kStrips>::kRows;
  const Band& band = product.band;
  const uint32_t shelves = (band.rows + kRows - 1) / kRows;
  const uint32_t blocks = band.columns / method.block_values;
  const uint32_t tile_block_bytes = method.block_bytes * kTileRows;
  const uint32_t panel_bytes = method.panel_blocks * tile_block_bytes;  // in each tile
  // The first passes take a token more than the rest.
  const uint32_t passes = (product.tokens + method.most_tokens - 1) / method.most_tokens;
  const uint32_t short_pass = product.tokens / passes;
  const uint32_t long_passes = product.tokens % passes;

  Panel<Isa, kStrips> panel;
  const auto advances = [&] {
    return shelves * (method.unpack_advances + passes * method.pass_advances * panel.repeats);
  };
  panel.repeats = 1;
  while (method.unpack != nullptr && advances() * 64 < panel_bytes) ++panel.repeats;
  panel.prefetcher.pace = (panel_bytes + advances() - 1) / advances();

  typename V::Floats totals[kProductRows / kRows][kMaxProductTokens][kStrips];
  for (uint32_t t = 0; t < product.tokens; ++t) {
    for_each<kProductRows / V::kLanes>(
        [&](int i) SHOAL_INLINE { totals[i / kStrips][t][i % kStrips] = typename V::Floats{}; });
  }

  for (uint32_t block = 0; block < blocks; block += method.panel_blocks) {
    const size_t offset = size_t{block} * tile_block_bytes;
    panel.first_block = block;
    panel.blocks = V::min(method.panel_blocks, blocks - block);
    const bool is_last = block + panel.blocks == blocks;
    if (is_last) {
      panel.prefetcher.aim(product.next, 0);
    } else {
      panel.prefetcher.aim(band, offset + panel_bytes);
    }
    for (uint32_t shelf = 0; shelf < shelves; ++shelf) {
      for_each<kStrips>([&](int s) SHOAL_INLINE {
        const uint32_t row = shelf * kRows + s * V::kLanes;
        panel.strips[s] = {band.tiles[row / kTileRows] + offset, row % kTileRows};
      });
      if (method.unpack != nullptr) method.unpack(panel);
      for (uint32_t pass = 0, first = 0; pass < passes; ++pass) {
        const uint32_t tokens = short_pass + (pass < long_passes ? 1 : 0);
        if (is_last) prefetch_outputs<Isa, kRows>(product.outputs + first, tokens, shelf * kRows);
        method.passes[tokens - 1](panel, product.inputs + first, totals[shelf] + first);
        first += tokens;
      }
    }
  }

  for (uint32_t t = 0; t < product.tokens; ++t) {
    for (uint32_t i = 0, row = 0; row < band.rows; ++i, row += V::kLanes) {
      float* to = product.outputs[t] + row;
      const uint32_t left = band.rows - row;
      const auto total = totals[i / kStrips][t][i % kStrips];
      V::store(to, product.accumulate ? V::load(to, left) + total : total, left);
    }
  }
}

}  // namespace shoal::cpu
