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
  static MatrixKernels kernels() {
    return {0, 1, nullptr, walk_product<Isa, Block, FloatProduct, 2, Isa::kFloatRows>};
  }

  template <int kStrips, int kTokens>
  [[gnu::noinline]] static void multiply(const Strip<Isa> (&strips)[kStrips],
                                         const std::byte* const* inputs, uint32_t columns,
                                         Floats (&totals)[kStrips][kTokens]) {
    const float* tokens[kTokens];
    unroll<kTokens>([&](auto t)
                        SHOAL_INLINE { tokens[t] = reinterpret_cast<const float*>(inputs[t]); });
    Floats sums[kStrips][kTokens] = {};
    add_outer_products<Isa>(
        tokens, columns,
        [&](int s, size_t column) SHOAL_INLINE {
          const std::byte* at =
              strips[s].block + (column * kTileRows + strips[s].first_row) * sizeof(Block);
          __builtin_prefetch(at + kPrefetchDistance);
          return load(at);
        },
        sums);
    unroll<kStrips * kTokens>([&](auto i) SHOAL_INLINE {
      totals[i / kTokens][i % kTokens] = sums[i / kTokens][i % kTokens];
    });
  }

 private:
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
