// Products in floats: unquantized weights, and both halves of attention.
#pragma once

#include "engine/backend/cpu/kernels/product.h"

namespace shoal::cpu {

// sums[v][r] += left[r][i] * right(v, i) for each i below `depth`, in that order.
template <typename Isa, int kVectors, int kRows, typename Right>
SHOAL_INLINE inline void add_outer_products(const float* const* left, uint32_t depth, Right right,
                                            typename Isa::Floats (&sums)[kVectors][kRows]) {
  using V = Simd<Isa>;
  for (size_t i = 0; i < depth; ++i) {
    typename V::Floats columns[kVectors];
    unroll<kVectors>([&](auto v) SHOAL_INLINE { columns[v] = right(v, i); });
    unroll<kRows>([&](auto r) SHOAL_INLINE {
      const auto factor = V::splat(left[r][i]);
      unroll<kVectors>([&](auto v)
                           SHOAL_INLINE { sums[v][r] = V::fma(factor, columns[v], sums[v][r]); });
    });
  }
}

template <typename Isa, typename Block>
class FloatProduct {
  using V = Simd<Isa>;
  using Floats = typename V::Floats;

 public:
  static MatrixKernels kernels() { return {0, 1, nullptr, multiply}; }

 private:
  static constexpr int kStrips = 2;

  static void multiply(const Product& product) {
    walk_product<Isa, Block, kStrips>(product, [&](auto& strips, auto* totals) SHOAL_INLINE {
      const size_t passes = (product.tokens + Isa::kFloatRows - 1) / Isa::kFloatRows;
      strips.pace_prefetcher(passes * product.columns * strips.kTiles, passes == 1);
      in_even_runs<Isa::kFloatRows>(product.tokens, [&](uint32_t first, auto tokens) SHOAL_INLINE {
        pass<tokens>(strips, product.inputs + first, product.columns, totals + first);
      });
    });
  }

  template <int kTokens>
  [[gnu::noinline]] static void pass(Strips<Isa, kStrips>& strips, const std::byte* const* inputs,
                                     uint32_t columns, Floats (*totals)[kStrips]) {
    const float* tokens[kTokens];
    unroll<kTokens>([&](auto t)
                        SHOAL_INLINE { tokens[t] = reinterpret_cast<const float*>(inputs[t]); });
    Prefetcher<Isa> prefetcher = strips.prefetcher;
    Floats sums[kStrips][kTokens] = {};
    add_outer_products<Isa>(
        tokens, columns,
        [&](int s, size_t column) SHOAL_INLINE {
          if (s * V::kLanes % kTileRows == 0) prefetcher.template advance<false>();
          const Strip<Isa>& strip = strips.each[s];
          return load(strip.block + (column * kTileRows + strip.lane_offset()) * sizeof(Block));
        },
        sums);
    strips.prefetcher = prefetcher;
    unroll<kStrips * kTokens>([&](auto i) SHOAL_INLINE {
      totals[i / kStrips][i % kStrips] = sums[i % kStrips][i / kStrips];
    });
  }

  SHOAL_INLINE static Floats load(const std::byte* at) {
    if constexpr (Block::kType == WeightType::kF16) {
      return V::load_halves(at);
    } else if constexpr (Block::kType == WeightType::kBF16) {
      const auto bits = V::template read<typename V::Shorts>(at);
      return V::template bits_as<Floats>(__builtin_convertvector(bits, typename V::Words) << 16);
    } else {
      return V::template read<Floats>(at);
    }
  }
};

}  // namespace shoal::cpu
