// How the CPU holds a matrix: in tiles of kTileRows rows, with their blocks interleaved field by
// field. A vector load then gives the same field of many rows, so each lane computes an output of
// its own and no sum crosses lanes. A tile is exactly as large as its rows were in the file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/model/share.h"
#include "engine/quant/blocks.h"

namespace shoal::cpu {

// The bytes of a block that are interleaved two at a time, being 16-bit floats. The rest go four
// at a time.
struct HalfFields {
  size_t begin, end;
};
template <typename Block>
inline constexpr HalfFields kHalfFields = {0, 2};
template <>
inline constexpr HalfFields kHalfFields<BlockF32> = {0, 0};
template <>
inline constexpr HalfFields kHalfFields<BlockQ4_K> = {0, offsetof(GroupScales, packed)};
template <>
inline constexpr HalfFields kHalfFields<BlockQ5_K> = kHalfFields<BlockQ4_K>;
template <>
inline constexpr HalfFields kHalfFields<BlockQ6_K> = {offsetof(BlockQ6_K, scale),
                                                      sizeof(BlockQ6_K)};

// Interleaves up to kTileRows whole rows of `row_bytes` each.
void pack_tile(WeightType type, size_t row_bytes, std::span<const std::byte> rows, std::byte* tile);

// Decodes one of a tile's rows.
void decode_tile_row(WeightType type, const std::byte* tile, uint32_t row, std::span<float> values);

}  // namespace shoal::cpu
