// How the CPU holds a matrix: in tiles of kTileRows rows, with their blocks interleaved field by
// field. A vector load then gives the same field of many rows, so each lane computes an output of
// its own and no sum crosses lanes. A tile is exactly as large as its rows were in the file.
//
// The tiles are dealt out in turn to kStreams parts of the matrix's memory, so that going through
// the rows in order reads that many long streams.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "engine/ops/parameters.h"
#include "engine/quant/blocks.h"

namespace shoal::cpu {

// Q6_K with its bits rearranged, so that three codes in four take only a mask to get out, and a
// product reads a block from front to back.
struct TiledQ6_K {
  Half scale;
  int8_t group_scales[16];
  // A group's first twelve codes are the low bits of its bytes. The top bits of bytes i, 4 + i and
  // 8 + i are code 12 + i, from its highest pair to its lowest.
  uint8_t groups[16][12];

  TiledQ6_K() = default;
  explicit TiledQ6_K(const BlockQ6_K& block);
  float value(int index) const;
};

// A block as a tile holds it.
template <typename Block>
using Tiled = std::conditional_t<std::is_same_v<Block, BlockQ6_K>, TiledQ6_K, Block>;

// Where the tile that holds `row` begins, counted in rows, in a matrix of `rows` rows.
uint32_t tile_position(uint32_t row, uint32_t rows);

// Interleaves up to kTileRows whole rows of `row_bytes` each.
void pack_tile(WeightType type, size_t row_bytes, std::span<const std::byte> rows, std::byte* tile);

// Decodes one of a tile's rows.
void decode_tile_row(WeightType type, const std::byte* tile, uint32_t row, std::span<float> values);

}  // namespace shoal::cpu
