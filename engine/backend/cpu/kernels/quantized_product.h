// Quantized weights times int8 activations. A few tokens unpack the weights in registers. More
// unpack them once, into the first-level cache, with kernels that many types share.
#pragma once

#include "engine/backend/cpu/kernels/grid_unpackers.h"
#include "engine/backend/cpu/kernels/product.h"
#include "engine/backend/cpu/kernels/ternary_unpackers.h"

namespace shoal::cpu {

inline constexpr int kPanelValues = 256;

// Passes over a panel that is unpacked.
template <typename Isa, typename Arithmetic>
struct UnpackedPasses {
  static constexpr int kStrips = Isa::kPrefill.strips;

  struct Block {
    typename Isa::Ints codes[Arithmetic::kGroups][kStrips][Arithmetic::kGroupSteps];
    typename Arithmetic::Scales scales[kStrips];
  };
  static constexpr int kBlocks = kPanelValues / Arithmetic::kValues;
  static_assert(kBlocks * sizeof(Block) <= sizeof(Panel<Isa, kStrips>::unpacked));

  template <int kTokens>
  static void pass(Panel<Isa, kStrips>& panel, const std::byte* const* inputs,
                   typename Isa::Floats (*__restrict totals)[kStrips]) {
    Prefetcher<Isa> prefetcher = panel.prefetcher;
    const size_t repeats = panel.repeats;
    typename Arithmetic::template Tokens<kTokens> tokens(inputs, panel.first_block);
    const auto* block = reinterpret_cast<const Block*>(panel.unpacked);
    for (const Block* end = block + (kBlocks == 1 ? 1 : panel.blocks); block != end; ++block) {
      typename Isa::Ints sums[kStrips][kTokens] = {};
#pragma GCC unroll 1
      for (size_t group = 0; group < Arithmetic::kGroups; ++group) {
        size_t left = repeats;
        do {
          prefetcher.advance();
        } while (--left != 0);
        const auto codes = [&](int s, int step)
                               SHOAL_INLINE { return block->codes[group][s][step]; };
        Arithmetic::template add_group<0>(block->scales, codes, tokens, group, sums);
      }
      Arithmetic::finish(block->scales, sums, tokens, totals);
    }
    panel.prefetcher.next = prefetcher.next;
  }
};

template <typename Isa, typename Block>
class QuantizedProduct {
  using Floats = typename Isa::Floats;
  using Ints = typename Isa::Ints;
  using Unpack = Unpacker<Isa, Block>;
  using Arithmetic = typename Unpack::Arithmetic;
  using Dot = typename Arithmetic::Dot;
  using Scales = typename Arithmetic::Scales;
  using Unpacked = UnpackedPasses<Isa, Arithmetic>;

  static constexpr size_t kPeriods = Block::kValues / Unpack::kFormat.period;
  static constexpr int kPeriodGroups = Unpack::kFormat.period / Unpack::kFormat.group;
  static constexpr int kPeriodSteps = kPeriodGroups * Arithmetic::kGroupSteps;
  // Enough that a single packed pass touches every line.
  template <int kStrips>
  static constexpr int kPeriodAdvances =
      Prefetcher<Isa>::advances_for(sizeof(Block) * kStrips * Isa::kLanes / kPeriods);

 public:
  static MatrixKernels kernels() {
    return {sizeof(typename Arithmetic::Input), Block::kValues,
            Arithmetic::template quantize<Unpack::kFormat.zero>, multiply};
  }

 private:
  static void multiply(const Product& product) {
    constexpr bool kPopular = Unpack::kFormat.popular;
    if constexpr (Isa::kMostPackedTokens != 0) {
      // A lone token leaves registers for more strips, which on x86 are more streams at once.
      static constexpr auto kDecode = packed_method<kPopular ? 4 : Isa::kBatch.strips, 1>();
      if (product.tokens == 1) return walk_product(product, kDecode);
    }
    if constexpr (Isa::kMostPackedTokens > 1 && kPopular) {
      static constexpr auto kBatch = packed_method<Isa::kBatch.strips, Isa::kBatch.tokens>();
      if (product.tokens <= Isa::kMostPackedTokens) return walk_product(product, kBatch);
    }
    static constexpr auto kUnpacked = unpacked_method();
    walk_product(product, kUnpacked);
  }

  template <int kStrips, int kTokens>
  static consteval auto packed_method() {
    Method<Isa, kStrips> method{Block::kValues, sizeof(Block), Unpacked::kBlocks};
    unroll<kTokens>([&](auto i) { method.passes[i] = packed_pass<kStrips, i + 1>; });
    method.most_tokens = kTokens;
    method.pass_advances = Unpacked::kBlocks * kPeriods * kPeriodAdvances<kStrips>;
    return method;
  }

  static consteval auto unpacked_method() {
    Method<Isa, Unpacked::kStrips> method{Block::kValues, sizeof(Block), Unpacked::kBlocks, unpack};
    unroll<Isa::kPrefill.tokens>(
        [&](auto i) { method.passes[i] = Unpacked::template pass<i + 1>; });
    method.most_tokens = Isa::kPrefill.tokens;
    method.unpack_advances = Unpacked::kBlocks * kPeriods * Unpacked::kStrips;
    method.pass_advances = Unpacked::kBlocks * Arithmetic::kGroups;
    return method;
  }

  SHOAL_INLINE static Unpack unpacker(const Strip<Isa>& strip, size_t block) {
    Unpack weights;
    weights.strip = {strip.block + block * sizeof(Block) * kTileRows, strip.first_row};
    return weights;
  }

  SHOAL_INLINE static void unpack_scales(const Unpack& weights, Scales& scales) {
    scales.scale = weights.scale();
    if constexpr (Arithmetic::kHasMinimums) scales.offset = -weights.min_scale();
    if constexpr (Arithmetic::kGroups != 1) {
      for_each<Arithmetic::kGroups / 4>([&](int quad) SHOAL_INLINE {
        const auto four = weights.four_scales(quad);
        unroll<4>([&](auto i) SHOAL_INLINE {
          scales.factors[4 * quad + i] = Dot::template factor<i>(four);
        });
        if constexpr (Arithmetic::kHasMinimums) {
          const auto mins = weights.four_mins(quad);
          scales.mins[2 * quad] = reinterpret_cast<Ints>(mins & 0x00ff00ff);
          scales.mins[2 * quad + 1] = reinterpret_cast<Ints>(mins >> 8 & 0x00ff00ff);
        }
      });
    }
  }

  template <int kStep>
  SHOAL_INLINE static Ints step_codes(const Unpack& weights, size_t period) {
    return Dot::part(weights.template codes<kStep / Dot::kParts>(period), kStep % Dot::kParts);
  }

  // Groups that share bytes should load them again, where the compiler would keep them in more
  // registers than there are.
  SHOAL_INLINE static void forget_loads() {
    if constexpr (Unpack::kFormat.period > 32) asm volatile("" : : : "memory");
  }

  static void unpack(Panel<Isa, Unpacked::kStrips>& panel) {
    Prefetcher<Isa> prefetcher = panel.prefetcher;
    auto* blocks = reinterpret_cast<typename Unpacked::Block*>(panel.unpacked);
#pragma GCC unroll 1
    for (size_t i = 0; i < panel.blocks * Unpacked::kStrips; ++i) {
      const size_t s = i % Unpacked::kStrips;
      auto& block = blocks[i / Unpacked::kStrips];
      const Unpack weights = unpacker(panel.strips[s], i / Unpacked::kStrips);
      unpack_scales(weights, block.scales[s]);
#pragma GCC unroll 1
      for (size_t period = 0; period < kPeriods; ++period) {
        prefetcher.advance();
        // Words 32 values apart may share bytes. Stores would hide that from the compiler, so they
        // wait.
        constexpr int kSharing = Unpack::kFormat.period / 32;
        constexpr auto kOrder = [](int index) {
          return index % kSharing * kPeriodSteps / kSharing + index / kSharing;
        };
        unroll<kPeriodSteps / 8>([&](auto batch) SHOAL_INLINE {
          Ints codes[8];
          unroll<8>([&](auto j) SHOAL_INLINE {
            codes[j] = step_codes<kOrder(8 * decltype(batch)::value + decltype(j)::value)>(weights,
                                                                                           period);
          });
          for_each<8>([&](int j) SHOAL_INLINE {
            const int step = kOrder(8 * batch + j);
            block.codes[period * kPeriodGroups + step / Arithmetic::kGroupSteps][s]
                       [step % Arithmetic::kGroupSteps] = codes[j];
          });
        });
      }
    }
    panel.prefetcher.next = prefetcher.next;
  }

  template <int kStrips, int kTokens>
  static void packed_pass(Panel<Isa, kStrips>& panel, const std::byte* const* inputs,
                          Floats (*__restrict totals)[kStrips]) {
    Prefetcher<Isa> prefetcher = panel.prefetcher;
    typename Arithmetic::template Tokens<kTokens> tokens(inputs, panel.first_block);
    for (size_t block = 0; block < (Unpacked::kBlocks == 1 ? 1 : panel.blocks); ++block) {
      Unpack weights[kStrips];
      Scales scales[kStrips];
      unroll<kStrips>([&](auto s) SHOAL_INLINE {
        weights[s] = unpacker(panel.strips[s], block);
        unpack_scales(weights[s], scales[s]);
      });
      Ints sums[kStrips][kTokens] = {};
#pragma GCC unroll 1
      for (size_t period = 0; period < kPeriods; ++period) {
        const auto codes = [&](int s, auto step) SHOAL_INLINE {
          constexpr int kAdvances = kPeriodAdvances<kStrips>;
          constexpr int kDue =
              kAdvances * (step + 1) / kPeriodSteps - kAdvances * step / kPeriodSteps;
          if (s == 0) for_each<kDue>([&](int /*time*/) SHOAL_INLINE { prefetcher.advance(); });
          return step_codes<step>(weights[s], period);
        };
        unroll<kPeriodGroups>([&](auto group) SHOAL_INLINE {
          forget_loads();
          Arithmetic::template add_group<group>(scales, codes, tokens, period * kPeriodGroups,
                                                sums);
        });
      }
      Arithmetic::finish(scales, sums, tokens, totals);
    }
    panel.prefetcher.next = prefetcher.next;
  }
};

}  // namespace shoal::cpu
