#include "engine/quant/encode/encode.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "engine/base/error.h"
#include "engine/quant/blocks.h"
#include "engine/quant/encode/codebook_blocks.h"
#include "engine/quant/encode/level_blocks.h"

namespace shoal {
namespace {

using encoding::Group;
using Values = std::span<const float>;
using EncodedBlocks =
    BlockList<BlockF32, BlockF16, BlockBF16, BlockQ8_0, BlockQ6_K, BlockQ5_K, BlockQ5_1, BlockQ5_0,
              BlockQ4_K, BlockQ4_1, BlockQ4_0, BlockIQ4_NL, BlockIQ4_XS, BlockQ3_K, BlockIQ3_S,
              BlockIQ3_XXS, BlockQ2_K, BlockIQ2_S, BlockIQ2_XS, BlockIQ2_XXS>;

void round_to_nearest(BlockF32& block, Values values) { block.number = values[0]; }

void round_to_nearest(BlockF16& block, Values values) { block.bits = float_to_half(values[0]); }

void round_to_nearest(BlockBF16& block, Values values) {
  const auto bits = std::bit_cast<uint32_t>(values[0]);
  block.bits = static_cast<uint16_t>((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
}

void round_to_nearest(BlockQ8_0& block, Values values) {
  const float scale = std::abs(Group{values}.extreme()) / 127;
  const float inverse = std::isnormal(scale) ? 1 / scale : 0;
  block.scale = float_to_half(scale);
  std::ranges::transform(values, block.codes, [inverse](float value) {
    return static_cast<int8_t>(std::lround(value * inverse));
  });
}

// A block's importance as the searches take it: at most one, so that no sum overflows, and never
// so small that a weight could become anything.
template <size_t kSize>
std::array<float, kSize> scaled(Values importance) {
  constexpr float kLeast = 1e-6F;
  std::array<float, kSize> all;
  const float largest = importance.empty() ? 0 : std::ranges::max(importance);
  if (!std::isnormal(largest)) {
    all.fill(1);
    return all;
  }
  for (size_t i = 0; i < kSize; ++i) all[i] = std::max(importance[i] / largest, kLeast);
  return all;
}

}  // namespace

std::span<const WeightType> encodable_types() { return EncodedBlocks::kTypes; }

std::optional<float> find_out_of_range(WeightType type, Values values) {
  constexpr float kLargestHalf = 65504;
  const float limit = type == WeightType::kF32    ? std::numeric_limits<float>::max()
                      : type == WeightType::kBF16 ? bfloat_to_float(0x7f7f)
                                                  : kLargestHalf;
  const auto found =
      std::ranges::find_if_not(values, [limit](float value) { return std::abs(value) <= limit; });
  return found == values.end() ? std::nullopt : std::optional(*found);
}

void encode(WeightType type, Values values, std::span<std::byte> blocks, Values importance) {
  invariant(blocks.size() == encoded_size(type, values.size()), "blocks match values");
  invariant(importance.empty() || importance.size() == values.size(), "each value has its own");
  const bool encodable = EncodedBlocks::dispatch(type, [&]<typename Block>() {
    constexpr size_t kSize = Block::kValues;
    for (size_t i = 0; i < values.size() / kSize; ++i) {
      const Values some = values.subspan(i * kSize, kSize);
      Block block{};
      if constexpr (requires { round_to_nearest(block, some); }) {
        round_to_nearest(block, some);
      } else {
        const Values own = importance.empty() ? importance : importance.subspan(i * kSize, kSize);
        encoding::fit(block, {some, scaled<kSize>(own)});
      }
      std::memcpy(&blocks[i * sizeof(Block)], &block, sizeof(Block));
    }
  });
  if (!encodable) fail("cannot encode weights as ", type_info(type).name);
}

}  // namespace shoal
