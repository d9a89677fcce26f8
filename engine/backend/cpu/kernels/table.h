// Builds an instruction set's table, with the kernels too small for a file of their own.
#pragma once

#include "engine/backend/cpu/kernels/attention.h"
#include "engine/backend/cpu/kernels/delta_net.h"
#include "engine/backend/cpu/kernels/float_product.h"
#include "engine/backend/cpu/kernels/quantized_product.h"
#include "engine/backend/cpu/kernels/sparse_attention.h"
#include "engine/backend/cpu/kernels/streams.h"

namespace shoal::cpu {

template <typename Isa>
class KernelTable {
  using V = Simd<Isa>;
  using Ints = typename V::Ints;

 public:
  static Kernels make() {
    return {.matrix = matrix,
            .dot = dot,
            .norm = norm,
            .layer_norm = layer_norm,
            .activate = activate,
            .silu = silu,
            .gelu = gelu,
            .add_scaled = add_scaled,
            .gated_mean = StreamKernels<Isa>::gated_mean,
            .weighted_sum = StreamKernels<Isa>::weighted_sum,
            .write_streams = StreamKernels<Isa>::write,
            .hadamard = AttentionKernels<Isa>::hadamard,
            .round_queries = QuantizedPage<Isa>::round_queries,
            .cache_token = AttentionKernels<Isa>::cache_token,
            .attend_stretch = AttentionKernels<Isa>::attend_stretch,
            .merge_attention = AttentionKernels<Isa>::merge,
            .finish_attention = AttentionKernels<Isa>::finish,
            .heads_to_lanes = SparseAttentionKernels<Isa>::heads_to_lanes,
            .lanes_to_heads = SparseAttentionKernels<Isa>::lanes_to_heads,
            .score_rows = SparseAttentionKernels<Isa>::score,
            .attend_to_rows = SparseAttentionKernels<Isa>::attend,
            .merge_lanes = SparseAttentionKernels<Isa>::merge,
            .pool = SparseAttentionKernels<Isa>::pool,
            .convolve = DeltaNetKernels<Isa>::convolve,
            .bounded_decays = DeltaNetKernels<Isa>::bounded_decays,
            .delta_rule = DeltaNetKernels<Isa>::delta_rule,
            .read_memory = read_memory,
            .multiply_in_registers = multiply_in_registers};
  }

 private:
  static MatrixKernels matrix(WeightType type) {
    MatrixKernels found{};
    SupportedBlocks::dispatch(type, [&]<typename Block>() {
      if constexpr (Block::kValues == 1) {
        found = FloatProduct<Isa, Block>::kernels();
      } else {
        found = QuantizedProduct<Isa, Block>::kernels();
      }
    });
    return found;
  }

  static float dot(const float* a, const float* b, uint32_t count) { return V::dot(a, b, count); }

  static void norm(const float* input, const float* weights, uint32_t count, float epsilon,
                   float* output) {
    const float factor =
        1 / __builtin_sqrtf(V::dot(input, input, count) / static_cast<float>(count) + epsilon);
    for (uint32_t i = 0; i < count; i += V::kLanes) {
      const uint32_t left = count - i;
      const auto normed = V::load(input + i, left) * factor;
      V::store(output + i, weights != nullptr ? normed * V::load(weights + i, left) : normed, left);
    }
  }

  static void layer_norm(float* values, const float* weights, const float* biases, uint32_t count,
                         float epsilon) {
    typename V::Floats sums{};
    for (uint32_t i = 0; i < count; i += V::kLanes) sums += V::load(values + i, count - i);
    const float mean = V::sum(sums) / static_cast<float>(count);
    for (uint32_t i = 0; i < count; i += V::kLanes) {
      V::store(values + i, V::load(values + i, count - i) - mean, count - i);
    }
    norm(values, weights, count, epsilon, values);
    add_scaled(biases, 1, count, values);
  }

  static void activate(const Activation& activation, const float* gates, const float* ups,
                       uint32_t count, float factor, float* output) {
    const auto [limit, sharpness, offset] = activation;
    // Written so that a NaN stays one.
    const auto capped = [most = V::splat(limit)](auto x)
                            SHOAL_INLINE { return most < x ? most : x; };
    for (uint32_t i = 0; i < count; i += V::kLanes) {
      const uint32_t left = count - i;
      const auto gate = capped(V::load(gates + i, left));
      const auto up = offset - capped(-capped(V::load(ups + i, left)));
      V::store(output + i, V::times_logistic(gate, gate * sharpness) * up * factor, left);
    }
  }

  static void silu(float* values, uint32_t count, float factor) {
    for (uint32_t i = 0; i < count; i += V::kLanes) {
      V::store(values + i, V::silu(V::load(values + i, count - i) * factor), count - i);
    }
  }

  // The normal distribution's tail is formula 26.2.17 of Abramowitz and Stegun, within 1e-7.
  static void gelu(float* values, uint32_t count) {
    constexpr float kDensityAtZero = 0.39894228F;
    constexpr float kTerms[] = {1.330274429F, -1.821255978F, 1.781477937F, -0.356563782F,
                                0.319381530F};
    for (uint32_t i = 0; i < count; i += V::kLanes) {
      const auto x = V::load(values + i, count - i);
      const auto size = V::max(x, -x);
      const auto t = 1.0F / V::fma(size, V::splat(0.2316419F), V::splat(1));
      auto series = V::splat(kDensityAtZero * kTerms[0]);
      unroll<4>([&](auto term) SHOAL_INLINE {
        series = V::fma(series, t, V::splat(kDensityAtZero * kTerms[term + 1]));
      });
      const auto tail = series * t * V::exp(x * x * -0.5F);
      V::store(values + i, V::fma(-size, tail, V::max(x, V::splat(0))), count - i);
    }
  }

  static void add_scaled(const float* terms, float factor, uint32_t count, float* sums) {
    for (uint32_t i = 0; i < count; i += V::kLanes) {
      const uint32_t left = count - i;
      const auto sum = V::fma(V::load(terms + i, left), V::splat(factor), V::load(sums + i, left));
      V::store(sums + i, sum, left);
    }
  }

  // Keeps the compiler from dropping the work that led to `value`.
  SHOAL_INLINE static void keep(const Ints& value) { asm volatile("" : : "m"(value)); }

  static void read_memory(const std::byte* bytes, size_t count) {
    const size_t length = count / kStreams / 64 * 64;
    Ints seen{};
    for (size_t i = 0; i < length; i += 64) {
      unroll<kStreams>([&](auto stream) SHOAL_INLINE {
        seen ^= V::template read<Ints>(bytes + stream * length + i);
      });
    }
    keep(Ints(seen));
  }

  static uint64_t multiply_in_registers(uint32_t rounds) {
    constexpr int kChains = 12;
    using Dot = typename Isa::template Dot<4, 0>;
    Ints dots[kChains];
    unroll<kChains>([&](auto i) SHOAL_INLINE { dots[i] = V::lane_numbers() + i.value; });
    for (uint32_t round = 0; round < rounds; ++round) {
      unroll<kChains>(
          [&](auto i) SHOAL_INLINE { dots[i] = Dot::add(dots[i], dots[i], V::lane_numbers()); });
    }
    unroll<kChains>([&](auto i) SHOAL_INLINE { keep(Ints(dots[i])); });
    return uint64_t{rounds} * kChains * V::kLanes * 4;
  }
};

}  // namespace shoal::cpu
