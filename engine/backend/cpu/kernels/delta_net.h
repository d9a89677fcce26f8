// Gated DeltaNet's convolution and recurrence.
#pragma once

#include <type_traits>

#include "engine/backend/cpu/kernels.h"
#include "engine/backend/cpu/kernels/simd.h"

namespace shoal::cpu {

template <typename Isa>
class DeltaNetKernels {
  using V = Simd<Isa>;
  using Floats = typename V::Floats;

 public:
  static void convolve(const ConvolvedChannels& c) {
    // Qwen3.5's count gets a loop of its own, unrolled.
    if (c.taps == 4) return convolve_with(c, std::integral_constant<size_t, 4>());
    convolve_with(c, c.taps);
  }

  static void bounded_decays(const float* alphas, const float* biases, float rate, float bound,
                             uint32_t count, float* decays) {
    for (uint32_t i = 0; i < count; i += V::kLanes) {
      const Floats alpha = V::load(alphas + i) + V::load(biases + i);
      V::store(decays + i, V::exp(V::times_logistic(V::splat(bound), alpha * -rate)));
    }
  }

  // A value's column of the state depends on no other, so the state is cut into strips of columns
  // that fit in the first-level cache, and each strip goes through all the tokens in turn.
  static void delta_rule(const DeltaHead& head) {
    Scalars scalars[kMaxDeltaTokens];
    for (size_t t = 0; t < head.count; ++t) {
      const float* key = head.tokens[t].key;
      const float* query = head.tokens[t].query;
      const float query_square = V::dot(query, query, head.size) + DeltaNetConfig::kLengthEpsilon;
      scalars[t] = {
          .key_factor =
              1 / __builtin_sqrtf(V::dot(key, key, head.size) + DeltaNetConfig::kLengthEpsilon),
          .query_factor = 1 / __builtin_sqrtf(query_square * static_cast<float>(head.size)),
          .key_dot_query = V::dot(key, query, head.size),
          .reading_key = key,
          .reading_query = query};
    }
    if (head.tokens[0].decays != nullptr) return run_by_channel(head, scalars);
    run_strips<false>(head, scalars);
  }

 private:
  SHOAL_INLINE static void prefetch_to_second_level(const float* at) {
    __builtin_prefetch(at, 0, 2);
  }

  // `c` is a copy, so that no store can seem to change it.
  template <typename Count>
  static void convolve_with(const ConvolvedChannels c, Count taps) {
    const size_t kept = taps - 1;
    for (size_t token = 0; token < c.tokens; ++token) {
      const float* window[kMaxConvTaps];
      for (size_t i = token; i <= token + kept; ++i) {
        window[i - token] = i < kept ? c.earlier[i] : c.input + (i - kept) * c.input_stride;
      }
      float* output = c.output + token * c.output_stride;
      const size_t next = token + 1 < c.tokens ? 1 : 0;
      for (size_t i = 0; i < c.channels; i += V::kLanes) {
        __builtin_prefetch(window[kept] + next * c.input_stride + i);
        __builtin_prefetch(output + next * c.output_stride + i);
        Floats sum{};
#pragma GCC unroll 4
        for (size_t tap = 0; tap <= kept; ++tap) {
          sum =
              V::fma(V::load(c.kernel + tap * c.kernel_stride + i), V::load(window[tap] + i), sum);
        }
        V::store(output + i, V::silu(sum));
      }
    }
  }

  // Keys and queries are never normalised in memory; these factors stand for that.
  struct Scalars {
    float key_factor, query_factor, key_dot_query;
    const float *reading_key, *reading_query;  // of the state that the token before has left
  };

  template <bool kByChannel>
  static void run_strips(const DeltaHead& head, const Scalars* scalars) {
    uint32_t column = 0;
    for (; column + 2 * V::kLanes <= head.size; column += 2 * V::kLanes)
      run_strip<2, kByChannel>(head, scalars, column);
    if (column < head.size) run_strip<1, kByChannel>(head, scalars, column);
  }

  // A token reads the state before its own decay is applied, so its key and query take that decay.
  [[gnu::noinline]] static void run_by_channel(const DeltaHead& head, Scalars* scalars) {
    alignas(64) float decayed[kMaxDeltaTokens * 2 * kMaxHeadSize];
    for (size_t t = 0; t < head.count; ++t) {
      const DeltaToken& token = head.tokens[t];
      float* key = decayed + 2 * t * head.size;
      float* query = key + head.size;
      for (uint32_t i = 0; i < head.size; i += V::kLanes) {
        V::store(key + i, V::load(token.key + i) * V::load(token.decays + i));
        V::store(query + i, V::load(token.query + i) * V::load(token.decays + i));
      }
      scalars[t].reading_key = key;
      scalars[t].reading_query = query;
    }
    run_strips<true>(head, scalars);
  }

  template <int kVectors, bool kByChannel>
  struct Pass {
    static constexpr size_t kWidth = size_t{kVectors} * V::kLanes;

    float* state;  // a row of kVectors for each value of a key
    uint32_t size;
    const float* decays;
    Floats decay, correction[kVectors];
    Floats by_key[kVectors], by_query[kVectors];

    // One sweep applies the last token's update and reads the result for the next token.
    template <bool kUpdate, bool kRead>
    SHOAL_INLINE void sweep(const float* last_key, const float* key, const float* query) {
      unroll<kVectors>([&](auto v) SHOAL_INLINE { by_key[v] = by_query[v] = Floats{}; });
      for (size_t i = 0; i < size; ++i) {
        // The next strip lies straight after this one. The first and last sweeps each fetch half of
        // it, so that in decode the memory never idles.
        if constexpr (kUpdate != kRead) {
          prefetch_to_second_level(state + (size * (kUpdate ? 3 : 2) + i) * (kWidth / 2));
        }
        const Floats last_key_i = kUpdate ? V::splat(last_key[i]) : Floats{};
        const Floats decay_i = kUpdate && kByChannel ? V::splat(decays[i]) : decay;
        const Floats key_i = kRead ? V::splat(key[i]) : Floats{};
        const Floats query_i = kRead ? V::splat(query[i]) : Floats{};
        unroll<kVectors>([&](auto v) SHOAL_INLINE {
          float* at = state + i * kWidth + v * V::kLanes;
          Floats values = V::load(at);
          if constexpr (kUpdate) {
            values = V::fma(last_key_i, correction[v], values * decay_i);
            V::store(at, values);
          }
          if constexpr (kRead) {
            by_key[v] = V::fma(key_i, values, by_key[v]);
            by_query[v] = V::fma(query_i, values, by_query[v]);
          }
        });
      }
    }
  };

  // A head's share of a row is too short for the processor to see that it will be wanted.
  SHOAL_INLINE static void prefetch_next(const DeltaHead& head, const DeltaToken& token,
                                         uint32_t column) {
    prefetch_to_second_level(token.query + head.next_inputs + column);
    prefetch_to_second_level(token.key + head.next_inputs + column);
    prefetch_to_second_level(token.value + head.next_inputs + column);
    prefetch_to_second_level(token.gate + head.next_outputs + column);
    prefetch_to_second_level(token.output + head.next_outputs + column);
  }

  template <int kVectors, bool kByChannel>
  static void run_strip(const DeltaHead& head, const Scalars* scalars, uint32_t column) {
    Pass<kVectors, kByChannel> pass{head.state + size_t{column} * head.size, head.size};
    const float* last_key = nullptr;
    for (size_t t = 0; t < head.count; ++t) {
      const float* key = scalars[t].reading_key;
      const float* query = scalars[t].reading_query;
      const float* values = head.tokens[t].value + column;
      for (uint32_t i = 0; i < pass.kWidth; i += kLineFloats) {
        __builtin_prefetch(values + i);
        prefetch_next(head, head.tokens[t], column + i);
      }
      if (t == 0) {
        pass.template sweep<false, true>(last_key, key, query);
      } else {
        pass.template sweep<true, true>(last_key, key, query);
      }
      const Scalars& s = scalars[t];
      pass.decay = V::splat(head.tokens[t].decay);
      unroll<kVectors>([&](auto v) SHOAL_INLINE {
        const Floats error = V::load(values + v * V::kLanes) -
                             pass.by_key[v] * (head.tokens[t].decay * s.key_factor);
        pass.correction[v] = error * (head.tokens[t].beta * s.key_factor);
        const Floats result =
            V::fma(pass.by_query[v], pass.decay, pass.correction[v] * s.key_dot_query);
        V::store(head.tokens[t].output + column + v * V::kLanes, result * s.query_factor);
      });
      last_key = head.tokens[t].key;
      pass.decays = head.tokens[t].decays;
    }
    pass.template sweep<true, false>(last_key, nullptr, nullptr);
  }
};

}  // namespace shoal::cpu
