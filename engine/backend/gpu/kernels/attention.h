// Flash attention over paged caches, in floats.
#pragma once

#include "engine/backend/gpu/kernels/common.h"

namespace shoal::gpu {

// A page holds one head after another. A head's values lie token by token; its keys lie in runs of
// eight, with the tokens taking turns, since each thread scores a token of its own.
inline constexpr uint32_t kKeyRun = 8;

SHOAL_DEVICE size_t page_start(const PagedCache& cache, const uint32_t* pages, uint32_t head,
                               uint32_t position) {
  return (size_t{pages[position / kPageTokens]} * cache.heads + head) * kPageTokens *
         cache.head_size;
}
SHOAL_DEVICE uint32_t key_offset(uint32_t position, uint32_t index) {
  return (index / kKeyRun * kPageTokens + position % kPageTokens) * kKeyRun + index % kKeyRun;
}

// The type is fixed for a whole loop, since a branch between loads keeps them from overlapping.
template <CacheType kType, uint32_t kCount>
SHOAL_DEVICE Pack<float, kCount> read_cache(const void* pool, size_t at) {
  if constexpr (kType == CacheType::kF32) {
    return load<Pack<float, kCount>>(static_cast<const float*>(pool) + at);
  } else {
    const auto halves = load_numbers<Half, kCount>(static_cast<const Half*>(pool) + at);
    Pack<float, kCount> values;
    for (uint32_t i = 0; i < kCount; ++i) values.at[i] = widen_half(halves.at[i]);
    return values;
  }
}

SHOAL_DEVICE void write_cache(void* pool, CacheType type, size_t at, float value) {
  if (type == CacheType::kF32) {
    static_cast<float*>(pool)[at] = value;
  } else {
    static_cast<Half*>(pool)[at] = narrow_to_half(value);
  }
}

struct CacheTokensKernel : NoSharedMemory {
  static SHOAL_DEVICE void run(const CacheTokens& c, Shared& /*shared*/) {
    const uint32_t size = c.cache.head_size;
    const uint32_t head = thread_in_y() / size;
    const uint32_t index = thread_in_y() % size;
    if (head >= c.cache.heads) return;
    const StepRow row = c.step.rows[block_index().x];
    const size_t from = size_t{block_index().x} * c.cache.heads * size + thread_in_y();
    const size_t page = page_start(c.cache, c.step.pages + row.first_page, head, row.position);
    write_cache(c.cache.keys, c.cache.key_type, page + key_offset(row.position, index),
                c.keys[from]);
    write_cache(c.cache.values, c.cache.value_type,
                page + row.position % kPageTokens * size + index, c.values[from]);
  }
};

inline constexpr uint32_t kStretchTokens = 128;
// Below every real score, yet finite, so that merging with nothing changes nothing.
inline constexpr float kNoScore = -1e30F;

SHOAL_DEVICE uint32_t splits_up_to(uint32_t position) {
  return smaller(position / kStretchTokens + 1, Attend::kSplits);
}

// Values summed with the weights exp(score - largest).
template <uint32_t kCount>
struct WeightedSum {
  float largest = kNoScore;
  float weights = 0;
  Pack<float, kCount> values{};

  SHOAL_DEVICE void merge(const WeightedSum& other) {
    const float top = fmaxf(largest, other.largest);
    const float ours = expf(largest - top);
    const float theirs = expf(other.largest - top);
    largest = top;
    weights = fmaf(weights, ours, other.weights * theirs);
    for (uint32_t i = 0; i < kCount; ++i) {
      values.at[i] = fmaf(values.at[i], ours, other.values.at[i] * theirs);
    }
  }

  // `head` counts the heads of all rows.
  SHOAL_DEVICE void write_output(const Attend& c, size_t head, uint32_t first) const {
    const uint32_t size = c.cache.head_size;
    for (uint32_t i = 0; i < kCount; ++i) {
      const float gate = c.gated ? logistic(c.queries[(2 * head + 1) * size + first + i]) : 1;
      c.output[head * size + first + i] = values.at[i] / weights * gate;
    }
  }
};

// A block takes the queries that share one KV head, of as many neighbouring tokens as fit, so that
// it reads each key and value once for all of them.
struct AttendKernel {
  static constexpr uint32_t kQueries = Attend::kBlockQueries;
  static constexpr uint32_t kScoredQueries = kQueries * kStretchTokens / kBlockThreads;
  static constexpr uint32_t kQueryThreads = kBlockThreads / kQueries;
  // A thread sums four values for each of four queries.
  static constexpr uint32_t kValueThreads = Attend::kBlockValues / 4;
  static_assert(kBlockThreads / kValueThreads * 4 == kQueries);

  struct Shared {
    alignas(16) float queries[kQueries][kMaxHeadSize];
    alignas(16) float scores[kStretchTokens][kQueries + 4];  // and then their weights
    float largest[kQueries], weights[kQueries], rescale[kQueries];
  };

  struct Work {
    StepRow first;
    const uint32_t* pages;
    uint32_t kv_head, first_head, heads, queries;
    uint32_t end;                       // past the last token's position
    uint32_t first_query, first_value;  // of this thread's sums

    SHOAL_DEVICE uint32_t position(uint32_t query) const { return first.position + query / heads; }
    SHOAL_DEVICE size_t head(const Attend& c, uint32_t query) const {
      return size_t{block_index().x + query / heads} * c.heads + first_head + query % heads;
    }
  };

  static SHOAL_DEVICE void run(const Attend& c, Shared& shared) {
    const Work work = find_work(c);
    const uint32_t first_split = block_index().z;
    const uint32_t splits = splits_up_to(work.end - 1);
    if (work.queries == 0 || first_split >= splits) return;
    stage_queries(c, work, shared);

    WeightedSum<4> totals[4];
    const uint32_t end_split = c.partials != nullptr ? first_split + 1 : splits;
    for (uint32_t split = first_split; split < end_split; ++split) {
      WeightedSum<4> sums[4];
      for (uint32_t start = split * kStretchTokens; start < work.end;
           start += Attend::kSplits * kStretchTokens) {
        sync_block();
        if (c.cache.key_type == CacheType::kF16) {
          score<CacheType::kF16>(c, work, start, shared);
        } else {
          score<CacheType::kF32>(c, work, start, shared);
        }
        sync_block();
        weigh(work, start, shared);
        sync_block();
        if (c.cache.value_type == CacheType::kF16) {
          mix<CacheType::kF16>(c, work, start, shared, sums);
        } else {
          mix<CacheType::kF32>(c, work, start, shared, sums);
        }
      }
      SHOAL_UNROLL
      for (uint32_t i = 0; i < 4; ++i) totals[i].merge(sums[i]);
    }

    SHOAL_UNROLL
    for (uint32_t i = 0; i < 4; ++i) {
      const uint32_t query = work.first_query + i;
      if (query < work.queries && work.first_value < c.cache.head_size) {
        write(c, work.head(c, query), work.first_value, totals[i]);
      }
    }
  }

 private:
  static SHOAL_DEVICE Work find_work(const Attend& c) {
    const StepRow row = c.step.rows[block_index().x];
    const uint32_t head_block = block_index().y / c.value_blocks();
    const uint32_t kv_head = head_block / c.group_blocks();
    const uint32_t in_group = head_block % c.group_blocks() * kQueries;
    const uint32_t heads = smaller(kQueries, c.group() - in_group);
    const uint32_t most_tokens = kQueries / heads;
    // The block of an earlier row takes those that follow it.
    const uint32_t tokens = row.before % most_tokens == 0 ? smaller(most_tokens, row.after + 1) : 0;
    return {row,
            c.step.pages + row.first_page,
            kv_head,
            kv_head * c.group() + in_group,
            heads,
            tokens * heads,
            row.position + tokens,
            thread_index() / kValueThreads * 4,
            block_index().y % c.value_blocks() * Attend::kBlockValues +
                thread_index() % kValueThreads * 4};
  }

  static SHOAL_DEVICE void stage_queries(const Attend& c, const Work& work, Shared& shared) {
    const uint32_t size = c.cache.head_size;
    const uint32_t query = thread_index() / kQueryThreads;
    const float* from =
        c.queries + work.head(c, smaller(query, work.queries - 1)) * size * (c.gated ? 2 : 1);
    const float scale = 1 / sqrtf(static_cast<float>(size));
    for (uint32_t i = thread_index() % kQueryThreads; i < size; i += kQueryThreads) {
      shared.queries[query][i] = from[i] * scale;
    }
  }

  template <CacheType kType>
  static SHOAL_DEVICE void score(const Attend& c, const Work& work, uint32_t start,
                                 Shared& shared) {
    const uint32_t token = thread_index() % kStretchTokens;
    const uint32_t first = thread_index() / kStretchTokens * kScoredQueries;
    const uint32_t position = start + token;
    float scores[kScoredQueries] = {};
    if (position < work.end && first < work.queries) {
      const size_t page = page_start(c.cache, work.pages, work.kv_head, position);
      SHOAL_UNROLL_4
      for (uint32_t i = 0; i < c.cache.head_size; i += kKeyRun) {
        const Float8 key = read_cache<kType, kKeyRun>(c.cache.keys, page + key_offset(position, i));
        SHOAL_UNROLL
        for (uint32_t q = 0; q < kScoredQueries; ++q) {
          const auto query = load<Float8>(&shared.queries[first + q][i]);
          for (uint32_t j = 0; j < kKeyRun; ++j)
            scores[q] = fmaf(query.at[j], key.at[j], scores[q]);
        }
      }
    }
    SHOAL_UNROLL
    for (uint32_t q = 0; q < kScoredQueries; ++q) {
      shared.scores[token][first + q] =
          position <= work.position(first + q) ? scores[q] : -INFINITY;
    }
  }

  static SHOAL_DEVICE void weigh(const Work& work, uint32_t start, Shared& shared) {
    const uint32_t query = thread_index() / kQueryThreads;
    const uint32_t lane = thread_index() % kQueryThreads;
    const uint32_t tokens = smaller(kStretchTokens, work.end - start);
    const bool opens_split = start < Attend::kSplits * kStretchTokens;
    const float before = opens_split ? kNoScore : shared.largest[query];
    float largest = before;
    for (uint32_t t = lane; t < tokens; t += kQueryThreads) {
      largest = fmaxf(largest, shared.scores[t][query]);
    }
    largest = max_across(largest, kQueryThreads);
    float weights = 0;
    for (uint32_t t = lane; t < tokens; t += kQueryThreads) {
      weights += shared.scores[t][query] = expf(shared.scores[t][query] - largest);
    }
    weights = sum_across(weights, kQueryThreads);
    if (lane != 0) return;
    shared.largest[query] = largest;
    shared.weights[query] = weights;
    shared.rescale[query] = expf(before - largest);
  }

  template <CacheType kType>
  static SHOAL_DEVICE void mix(const Attend& c, const Work& work, uint32_t start,
                               const Shared& shared, WeightedSum<4> (&sums)[4]) {
    if (work.first_query >= work.queries || work.first_value >= c.cache.head_size) return;
    SHOAL_UNROLL
    for (uint32_t q = 0; q < 4; ++q) {
      const uint32_t query = work.first_query + q;
      sums[q].largest = shared.largest[query];
      sums[q].weights = fmaf(sums[q].weights, shared.rescale[query], shared.weights[query]);
      for (float& value : sums[q].values.at) value *= shared.rescale[query];
    }
    const uint32_t tokens = smaller(kStretchTokens, work.end - start);
    for (uint32_t first = 0; first < tokens; first += kPageTokens) {
      const size_t page =
          page_start(c.cache, work.pages, work.kv_head, start + first) + work.first_value;
      const uint32_t count = smaller(kPageTokens, tokens - first);
      SHOAL_UNROLL_8
      for (uint32_t t = 0; t < count; ++t) {
        const Float4 values = read_cache<kType, 4>(c.cache.values, page + t * c.cache.head_size);
        const auto weights = load<Float4>(&shared.scores[first + t][work.first_query]);
        SHOAL_UNROLL
        for (uint32_t i = 0; i < 16; ++i) {
          float& sum = sums[i / 4].values.at[i % 4];
          sum = fmaf(weights.at[i / 4], values.at[i % 4], sum);
        }
      }
    }
  }

  static SHOAL_DEVICE void write(const Attend& c, size_t head, uint32_t first,
                                 const WeightedSum<4>& sum) {
    if (c.partials == nullptr) return sum.write_output(c, head, first);
    float* partial = c.partials + (head * Attend::kSplits + block_index().z) * c.partial_size();
    *reinterpret_cast<Float4*>(partial + first) = sum.values;
    if (first != 0) return;
    partial[c.cache.head_size] = sum.largest;
    partial[c.cache.head_size + 1] = sum.weights;
  }
};

struct MergeSplitsKernel : NoSharedMemory {
  static SHOAL_DEVICE void run(const MergeSplits& command, Shared& /*shared*/) {
    const Attend& c = command.attend;
    const uint32_t size = c.cache.head_size;
    if (thread_in_y() >= c.heads * size) return;
    const size_t head = size_t{block_index().x} * c.heads + thread_in_y() / size;
    const uint32_t index = thread_in_y() % size;
    const uint32_t splits = splits_up_to(c.step.rows[block_index().x].position);
    WeightedSum<1> total;
    for (uint32_t split = 0; split < splits; ++split) {
      const float* partial = c.partials + (head * Attend::kSplits + split) * c.partial_size();
      total.merge({partial[size], partial[size + 1], {{partial[index]}}});
    }
    total.write_output(c, head, index);
  }
};

}  // namespace shoal::gpu
