// Attention of a block of queries over one stretch of a paged cache.
#pragma once

#include "engine/backend/cpu/kernels/float_product.h"

namespace shoal::cpu {

template <typename Isa>
class AttentionKernels {
  using V = Simd<Isa>;
  using Floats = typename V::Floats;
  using Scores = float[kMaxQueryRows][kStretchTokens];

  static constexpr float kNothing = -__builtin_inff();
  static constexpr uint32_t kWide = 2 * V::kLanes;
  static_assert(kPageTokens % kWide == 0 && kStretchTokens % kPageTokens == 0);

 public:
  static void cache_token(const QueryBlock& head, uint32_t position, const float* key,
                          const float* value) {
    const uint32_t page = head.pages[position / kPageTokens];
    const size_t token = position % kPageTokens;
    with_page(head.keys, page, [&]<typename Element>(Element* keys) {
      Element converted[kMaxHeadSize];
      for (size_t i = 0; i < head.head_size; i += V::kLanes)
        V::store(converted + i, V::load(key + i));
      for (size_t i = 0; i < head.head_size; ++i) keys[i * kPageTokens + token] = converted[i];
    });
    with_page(head.values, page, [&](auto* values) {
      for (size_t i = 0; i < head.head_size; i += V::kLanes) {
        V::store(values + token * head.head_size + i, V::load(value + i));
      }
    });
  }

  static void attend_stretch(const QueryBlock& block, uint32_t stretch, PartialAttention* rows) {
    const uint32_t first = stretch * kStretchTokens;
    const uint32_t tokens = V::min(block.visible[block.rows - 1] - first, kStretchTokens);
    const uint32_t pages = (tokens + kPageTokens - 1) / kPageTokens;
    const uint32_t* table = block.pages + first / kPageTokens;
    alignas(64) Scores scores;

    // While one page is read, the next is fetched: keys, then values.
    for (uint32_t i = 0; i < pages; ++i) {
      const std::byte* next =
          i + 1 < pages ? address(block.keys, table[i + 1]) : address(block.values, table[0]);
      with_page(block.keys, table[i],
                [&](const auto* keys) { score_page(block, keys, next, i * kPageTokens, scores); });
    }
    for (uint32_t row = 0; row < block.rows; ++row) {
      const uint32_t visible = block.visible[row] > first ? block.visible[row] - first : 0;
      exponentiate(scores[row], pages * kPageTokens, visible, block.head_size, rows[row]);
    }
    const bool more = first + tokens < block.visible[block.rows - 1];
    for (uint32_t i = 0; i < pages; ++i) {
      const std::byte* next = i + 1 < pages ? address(block.values, table[i + 1])
                                            : address(block.keys, table[more ? pages : 0]);
      // The rest of the last page is left over from other sequences, and may not even be finite.
      const uint32_t filled = V::min(tokens - i * kPageTokens, kPageTokens);
      with_page(block.values, table[i], [&](const auto* values) {
        mix_page(block, values, next, i * kPageTokens, filled, scores, rows);
      });
    }
  }

  static void merge(const PartialAttention& next, uint32_t head_size, PartialAttention& merged) {
    if (next.largest == kNothing) return;
    const float largest = V::max(next.largest, merged.largest);
    const Floats old_share = V::exp(V::splat(merged.largest - largest));
    const Floats new_share = V::exp(V::splat(next.largest - largest));
    for (uint32_t i = 0; i < head_size; i += V::kLanes) {
      V::store(merged.sums + i,
               V::fma(V::load(next.sums + i), new_share, V::load(merged.sums + i) * old_share));
    }
    merged.total = next.total * new_share[0] + merged.total * old_share[0];
    merged.largest = largest;
  }

  static void finish(const PartialAttention& merged, const float* gates, uint32_t head_size,
                     float* output) {
    const float inverse = 1 / merged.total;
    for (uint32_t i = 0; i < head_size; i += V::kLanes) {
      const Floats mean = V::load(merged.sums + i) * inverse;
      V::store(output + i, gates != nullptr ? V::times_logistic(mean, V::load(gates + i)) : mean);
    }
  }

 private:
  SHOAL_INLINE static std::byte* address(const CachedHead& head, uint32_t page) {
    return head.first_page + page * head.page_stride;
  }

  template <typename Use>
  SHOAL_INLINE static void with_page(const CachedHead& head, uint32_t page, Use use) {
    if (head.type == CacheType::kF16) {
      use(reinterpret_cast<Half*>(address(head, page)));
    } else {
      use(reinterpret_cast<float*>(address(head, page)));
    }
  }

  template <typename Element>
  static void score_page(const QueryBlock& block, const Element* keys, const std::byte* next,
                         uint32_t first, Scores& scores) {
    in_even_runs<Isa::kFloatRows>(block.rows, [&](uint32_t row, auto rows) SHOAL_INLINE {
      const float* queries[rows];
      unroll<rows>([&](auto r) SHOAL_INLINE { queries[r] = block.queries[row + r]; });
      for (uint32_t token = 0; token < kPageTokens; token += kWide) {
        Floats sums[2][rows] = {};
        add_outer_products<Isa>(
            queries, block.head_size,
            [&](int v, size_t i) SHOAL_INLINE {
              if (v == 0) __builtin_prefetch(next + i * kPageTokens * sizeof(Element), 0, 2);
              return V::load(keys + i * kPageTokens + token + v * V::kLanes);
            },
            sums);
        unroll<2 * rows>([&](auto i) SHOAL_INLINE {
          V::store(&scores[row + i / 2][first + token + i % 2 * V::kLanes], sums[i % 2][i / 2]);
        });
      }
    });
  }

  // Turns a row's scores into weights, which are zero from `visible` on, and starts its partial.
  static void exponentiate(float* scores, uint32_t count, uint32_t visible, uint32_t head_size,
                           PartialAttention& partial) {
    const float scale = 1 / __builtin_sqrtf(static_cast<float>(head_size));
    Floats largest = V::splat(kNothing);
    for (uint32_t i = 0; i < count; i += V::kLanes) {
      const auto seen = V::lane_numbers() + static_cast<int32_t>(i) < static_cast<int32_t>(visible);
      const Floats masked = seen ? V::load(scores + i) * scale : V::splat(kNothing);
      V::store(scores + i, masked);
      largest = V::max(largest, masked);
    }
    partial.largest = V::largest(largest);
    const float shift = visible != 0 ? partial.largest : 0;
    Floats totals{};
    for (uint32_t i = 0; i < count; i += V::kLanes) {
      const Floats weights = V::exp(V::load(scores + i) - shift);
      V::store(scores + i, weights);
      totals += weights;
    }
    partial.total = V::sum(totals);
    std::memset(partial.sums, 0, head_size * sizeof(float));
  }

  template <typename Element>
  static void mix_page(const QueryBlock& block, const Element* values, const std::byte* next,
                       uint32_t first, uint32_t filled, const Scores& scores,
                       PartialAttention* partials) {
    const size_t size = block.head_size;
    in_even_runs<Isa::kFloatRows>(block.rows, [&](uint32_t row, auto rows) SHOAL_INLINE {
      const float* weights[rows];
      unroll<rows>([&](auto r) SHOAL_INLINE { weights[r] = &scores[row + r][first]; });
      for (size_t column = 0; column < size; column += kWide) {
        // An odd last vector is done twice.
        const size_t columns[] = {column, column + kWide <= size ? column + V::kLanes : column};
        Floats sums[2][rows];
        unroll<2 * rows>([&](auto i) SHOAL_INLINE {
          sums[i % 2][i / 2] = V::load(partials[row + i / 2].sums + columns[i % 2]);
        });
        add_outer_products<Isa>(
            weights, filled,
            [&](int v, size_t token) SHOAL_INLINE {
              if (v == 0)
                __builtin_prefetch(next + (column * kPageTokens + token * kWide) * sizeof(Element),
                                   0, 2);
              return V::load(values + token * size + columns[v]);
            },
            sums);
        unroll<2 * rows>([&](auto i) SHOAL_INLINE {
          V::store(partials[row + i / 2].sums + columns[i % 2], sums[i % 2][i / 2]);
        });
      }
    });
  }
};

}  // namespace shoal::cpu
