#include "engine/backend/cpu/tiles.h"

#include <cstring>

namespace shoal::cpu {
namespace {

// Calls `visit(offset, size)` for each field of a block. Row r's copy of that field lies
// `offset * kTileRows + r * size` into the tile's block.
template <typename Block, typename Visit>
void each_field(Visit visit) {
  constexpr HalfFields kHalves = kHalfFields<Block>;
  for (size_t at = 0; at != kHalves.begin; at += 4) visit(at, std::integral_constant<size_t, 4>());
  for (size_t at = kHalves.begin; at != kHalves.end; at += 2)
    visit(at, std::integral_constant<size_t, 2>());
  for (size_t at = kHalves.end; at != sizeof(Block); at += 4)
    visit(at, std::integral_constant<size_t, 4>());
}

}  // namespace

void pack_tile(WeightType type, size_t row_bytes, std::span<const std::byte> rows,
               std::byte* tile) {
  const size_t count = rows.size() / row_bytes;
  SupportedBlocks::dispatch(type, [&]<typename Block>() {
    for (size_t block = 0; block < row_bytes; block += sizeof(Block)) {
      for (size_t row = 0; row < count; ++row) {
        const std::byte* from = &rows[row * row_bytes + block];
        std::byte* to = tile + block * kTileRows;
        each_field<Block>([=](size_t offset, auto size) {
          std::memcpy(to + offset * kTileRows + row * size, from + offset, size);
        });
      }
    }
  });
}

void decode_tile_row(WeightType type, const std::byte* tile, uint32_t row,
                     std::span<float> values) {
  SupportedBlocks::dispatch(type, [&]<typename Block>() {
    for (size_t first = 0; first < values.size(); first += Block::kValues) {
      Block block{};
      each_field<Block>([&](size_t offset, auto size) {
        std::memcpy(reinterpret_cast<std::byte*>(&block) + offset,
                    tile + offset * kTileRows + row * size, size);
      });
      for (int i = 0; i < Block::kValues; ++i) values[first + i] = block.value(i);
      tile += sizeof(Block) * kTileRows;
    }
  });
}

}  // namespace shoal::cpu
