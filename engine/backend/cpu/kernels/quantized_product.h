// Quantized weights times int8 activations. A block is summed exactly, in integers, and blocks are
// added in order, so a token's result is the same whatever else is in its batch.
#pragma once

#include "engine/backend/cpu/kernels/product.h"

namespace shoal::cpu {

template <typename Isa, typename Block>
class QuantizedProduct {
  using V = Simd<Isa>;
  using Floats = typename V::Floats;
  using Ints = typename V::Ints;
  using Unpack = Unpacker<Isa, Block>;
  using Dot = typename Isa::template Dot<Unpack::kBits, Unpack::kZero>;

  static constexpr int kGroupWords = Unpack::kGroupWords;
  static constexpr int kGroups = Block::kValues / 4 / kGroupWords;
  // How many words a Dot may take before it must be widened.
  static constexpr int kRunWords = Dot::kMaxWords < kGroupWords ? Dot::kMaxWords : kGroupWords;
  static_assert(Unpack::kZero == 0 || kRunWords == kGroupWords);

  // A block of a token's activations.
  struct Input {
    int32_t codes[Block::kValues / 4];
    float scale;
    // With minimums: each group's sum, as int16. Otherwise what each group's Dot starts from, to
    // cancel the zero code.
    int32_t corrections[Unpack::kHasMinimums ? kGroups / 2 : kGroups];
  };

 public:
  static MatrixKernels kernels() { return {sizeof(Input), Block::kValues, quantize, multiply_all}; }

  template <int kStrips, int kTokens>
  [[gnu::noinline]] static void multiply(const Strip<Isa> (&strips)[kStrips],
                                         const std::byte* const* inputs, uint32_t columns,
                                         Floats (&totals)[kStrips][kTokens]) {
    constexpr size_t kBlockBytes = sizeof(Block) * kTileRows;
    unroll<kStrips * kTokens>([&](auto i)
                                  SHOAL_INLINE { totals[i / kTokens][i % kTokens] = Floats{}; });
    for (size_t block = 0; block < columns / Block::kValues; ++block) {
      Unpack weights[kStrips];
      const Input* tokens[kTokens];
      unroll<kStrips>([&](auto s) SHOAL_INLINE {
        weights[s].strip = {strips[s].block + block * kBlockBytes,
                            V::kLanes == kTileRows ? 0 : strips[s].first_row};
      });
      unroll<kTokens>([&](auto t) SHOAL_INLINE {
        tokens[t] = reinterpret_cast<const Input*>(inputs[t]) + block;
      });

      Ints sums[kStrips][kTokens] = {};
#pragma GCC unroll 1
      for (int group = 0; group < kGroups; group += kUnroll) {
        unroll<kUnroll>([&](auto g) SHOAL_INLINE {
          prefetch(weights, group + g);
          add_group(weights, tokens, group + g, sums);
        });
      }
      add_block(weights, tokens, sums, totals);
    }
  }

 private:
  static constexpr int kUnroll = kGroups == 1 ? 1 : SHOAL_UNROLL;

  static void quantize(const float* values, uint32_t count, std::byte* blocks) {
    auto* block = reinterpret_cast<Input*>(blocks);
    for (const float* end = values + count; values != end; values += Block::kValues, ++block) {
      // Compared as integers, so that a NaN is the largest and ends up in the scale.
      Ints magnitudes{};
      for (int i = 0; i < Block::kValues; i += V::kLanes) {
        magnitudes = V::max(magnitudes, V::template read<Ints>(values + i) & 0x7fffffff);
      }
      const auto largest = V::template bits_as<float>(V::largest(magnitudes));
      const float inverse = largest > 1e-30F ? 127 / largest : 0;
      block->scale = largest / 127;
      for (int i = 0; i < Block::kValues; i += V::kLanes) {
        V::narrow(&block->codes[i / 4], V::round(V::load(values + i) * inverse));
      }
      set_corrections(*block);
    }
  }

  SHOAL_INLINE static void set_corrections(Input& block) {
    constexpr uint32_t kCode = Unpack::kHasMinimums ? 1 : Unpack::kZero;
    const auto codes = V::template bits_as<Ints>(typename V::Words{} + kCode * 0x01010101U);
    for (int group = 0; group < kGroups; ++group) {
      Ints dot{};
      unroll<kGroupWords>([&](auto word) SHOAL_INLINE {
        const auto four = V::template bits_as<typename V::Bytes>(
            V::broadcast_word(&block.codes[group * kGroupWords + word]));
        dot = Dot::add(dot, codes, V::template bits_as<Ints>(Unpack::kHasMinimums ? four : -four));
      });
      if constexpr (Unpack::kHasMinimums) {
        const auto sum = static_cast<int16_t>(Dot::widen(dot)[0]);
        std::memcpy(reinterpret_cast<std::byte*>(block.corrections) + group * sizeof(sum), &sum,
                    sizeof(sum));
      } else {
        block.corrections[group] = dot[0];
      }
    }
  }

  static void multiply_all(const Product& product) {
    constexpr int kFew = Isa::kFewTokens;
    if (product.tokens <= kFew) {
      walk_product<Isa, Block, QuantizedProduct, Isa::kStripsForFew, kFew>(product);
    } else {
      walk_product<Isa, Block, QuantizedProduct, Isa::kStripsForMany, Isa::kManyTokens>(product);
    }
  }

  // A group's share of the lines of a block further on.
  template <int kStrips>
  SHOAL_INLINE static void prefetch(const Unpack (&weights)[kStrips], int group) {
    constexpr int kLines = (sizeof(Block) * kTileRows / kGroups + 63) / 64;
    constexpr int kTiles = (kStrips * V::kLanes + kTileRows - 1) / kTileRows;
    unroll<kTiles * kLines>([&](auto i) SHOAL_INLINE {
      const std::byte* block = weights[i / kLines * (kStrips / kTiles)].strip.block;
      __builtin_prefetch(
          block + SHOAL_PF + group * (sizeof(Block) * kTileRows / kGroups) + i % kLines * 64, 0,
          SHOAL_PFH);
    });
  }

  template <int kStrips, int kTokens>
  SHOAL_INLINE static void add_group(const Unpack (&weights)[kStrips],
                                     const Input* (&tokens)[kTokens], int group,
                                     Ints (&sums)[kStrips][kTokens]) {
    unroll<kGroupWords / kRunWords>([&](auto run) SHOAL_INLINE {
      Ints dots[kStrips][kTokens];
      unroll<kStrips * kTokens>([&](auto i) SHOAL_INLINE {
        dots[i / kTokens][i % kTokens] =
            Unpack::kZero == 0 ? Ints{}
                               : V::broadcast_word(&tokens[i % kTokens]->corrections[group]);
      });
      unroll<kRunWords>([&](auto step) SHOAL_INLINE {
        const int word = run * kRunWords + step;
        Ints codes[kStrips];
        unroll<kStrips>([&](auto s) SHOAL_INLINE {
          codes[s] = V::template bits_as<Ints>(weights[s].codes(group, word));
        });
        unroll<kTokens>([&](auto t) SHOAL_INLINE {
          const Ints four = V::broadcast_word(&tokens[t]->codes[group * kGroupWords + word]);
          unroll<kStrips>([&](auto s)
                              SHOAL_INLINE { dots[s][t] = Dot::add(dots[s][t], codes[s], four); });
        });
      });
      unroll<kStrips>([&](auto s) SHOAL_INLINE {
        if constexpr (kGroups == 1) {
          unroll<kTokens>([&](auto t) SHOAL_INLINE { sums[s][t] += Dot::widen(dots[s][t]); });
        } else {
          const Ints scale = Dot::factor(V::template bits_as<Ints>(weights[s].group_scale(group)));
          unroll<kTokens>([&](auto t)
                              SHOAL_INLINE { sums[s][t] += Dot::widen(dots[s][t], scale); });
        }
      });
    });
  }

  template <int kStrips, int kTokens>
  SHOAL_INLINE static void add_block(const Unpack (&weights)[kStrips],
                                     const Input* (&tokens)[kTokens],
                                     const Ints (&sums)[kStrips][kTokens],
                                     Floats (&totals)[kStrips][kTokens]) {
    unroll<kStrips>([&](auto s) SHOAL_INLINE {
      const Floats scale = weights[s].scale();
      unroll<kTokens>([&](auto t) SHOAL_INLINE {
        Floats value = V::to_floats(sums[s][t]) * scale;
        if constexpr (Unpack::kHasMinimums) {
          Ints minimums{};
          unroll<kGroups / 2>([&](auto pair) SHOAL_INLINE {
            minimums =
                V::dot_pairs(minimums, V::template bits_as<Ints>(weights[s].group_mins(pair)),
                             V::broadcast_word(&tokens[t]->corrections[pair]));
          });
          value = V::fma(V::to_floats(minimums), -weights[s].min_scale(), value);
        }
        totals[s][t] = V::fma(value, V::splat(tokens[t]->scale), totals[s][t]);
      });
    });
  }
};

}  // namespace shoal::cpu
