#include "engine/backend/cpu/tiles.h"

#include <algorithm>
#include <cstring>

#include "engine/backend/cpu/kernels.h"

namespace shoal::cpu {
namespace {

// The bytes of a block that are interleaved `size` at a time, such as 16-bit floats. The rest go
// four at a time.
struct NarrowFields {
  size_t begin, end;
  size_t size = 2;
};

template <typename Block>
consteval NarrowFields narrow_fields() {
  using enum WeightType;
  switch (Block::kType) {
    case kF32:
    case kIQ1_M:
      return {0, 0};
    case kMXFP4:
      return {0, 1, 1};
    case kQ4_1:
    case kQ5_1:
    case kQ4_K:
    case kQ5_K:
    case kIQ4_XS:
      return {0, 4};
    case kQ2_K:
      return {sizeof(Block) - 4, sizeof(Block)};
    case kQ3_K:
      return {sizeof(Block) - 2, sizeof(Block)};
    default:
      return {0, 2};
  }
}

// Where a row's copy of a field lies in a tile's block.
size_t field_position(size_t offset, size_t size, size_t row) {
  return offset * kTileRows + row * size;
}

// Calls `visit(offset, size)` for each field of a block.
template <typename Block, typename Visit>
void each_field(Visit visit) {
  static_assert(sizeof(Tiled<Block>) == sizeof(Block));
  constexpr NarrowFields kNarrow = narrow_fields<Block>();
  for (size_t at = 0; at != kNarrow.begin; at += 4) visit(at, std::integral_constant<size_t, 4>());
  for (size_t at = kNarrow.begin; at != kNarrow.end; at += kNarrow.size)
    visit(at, std::integral_constant<size_t, kNarrow.size>());
  for (size_t at = kNarrow.end; at != sizeof(Block); at += 4)
    visit(at, std::integral_constant<size_t, 4>());
}

// `count` bits from each of four bytes, beginning at `first`.
uint32_t bits_of(const uint8_t* bytes, size_t first, int count) {
  uint32_t word = 0;
  std::memcpy(&word, bytes, sizeof(word));
  return word >> first & ((1U << count) - 1) * 0x01010101;
}

}  // namespace

TiledQ6_K::TiledQ6_K(const BlockQ6_K& block) : scale(block.scale) {
  std::memcpy(group_scales, block.group_scales, sizeof(group_scales));
#pragma GCC unroll 16
  for (size_t group = 0; group < std::size(groups); ++group) {
    const size_t quarter = group / 2 % 4;
    const uint8_t* low = block.nibbles + group / 8 * 64 + group % 4 * 16;
    const uint8_t* high = block.high_pairs + group / 8 * 32 + group % 2 * 16;
    const auto codes = [&](size_t word) {
      return bits_of(low + 4 * word, quarter / 2 * 4, 4) | bits_of(high + 4 * word, quarter * 2, 2)
                                                               << 4;
    };
    const uint32_t last = codes(3);
#pragma GCC unroll 3
    for (size_t word = 0; word < 3; ++word) {
      const uint32_t packed = codes(word) | (last << (2 + 2 * word) & 0xc0c0c0c0);
      std::memcpy(&groups[group][4 * word], &packed, sizeof(packed));
    }
  }
}

float TiledQ6_K::value(int index) const {
  const int group = index / 16;
  const int i = index % 16;
  const uint8_t* bytes = groups[group];
  const int code = i < 12
                       ? bytes[i] & 63
                       : (bytes[i - 12] >> 6) << 4 | (bytes[i - 8] >> 6) << 2 | bytes[i - 4] >> 6;
  return half_to_float(scale) * static_cast<float>(group_scales[group]) *
         static_cast<float>(code - 32);
}

uint32_t tile_position(uint32_t row, uint32_t rows) {
  const uint32_t tiles = ceil_div(rows, kTileRows);
  const uint32_t tile = row / kTileRows;
  const uint32_t stream = tile % kStreams;
  const uint32_t before = stream * (tiles / kStreams) + std::min(stream, tiles % kStreams);
  return (before + tile / kStreams) * kTileRows;
}

void pack_tile(WeightType type, size_t row_bytes, std::span<const std::byte> rows,
               std::byte* tile) {
  const size_t count = rows.size() / row_bytes;
  SupportedBlocks::dispatch(type, [&]<typename Block>() {
    for (size_t block = 0; block < row_bytes; block += sizeof(Block)) {
      for (size_t row = 0; row < count; ++row) {
        Block stored;
        std::memcpy(&stored, &rows[row * row_bytes + block], sizeof(stored));
        const Tiled<Block> tiled(stored);
        const auto* from = reinterpret_cast<const std::byte*>(&tiled);
        std::byte* to = tile + block * kTileRows;
        each_field<Block>([=](size_t offset, auto size) {
          std::memcpy(to + field_position(offset, size, row), from + offset, size);
        });
      }
    }
  });
}

void decode_tile_row(WeightType type, const std::byte* tile, uint32_t row,
                     std::span<float> values) {
  SupportedBlocks::dispatch(type, [&]<typename Block>() {
    for (size_t first = 0; first < values.size(); first += Block::kValues) {
      Tiled<Block> block{};
      each_field<Block>([&](size_t offset, auto size) {
        std::memcpy(reinterpret_cast<std::byte*>(&block) + offset,
                    tile + field_position(offset, size, row), size);
      });
      for (int i = 0; i < Block::kValues; ++i) values[first + i] = block.value(i);
      tile += sizeof(Block) * kTileRows;
    }
  });
}

}  // namespace shoal::cpu
