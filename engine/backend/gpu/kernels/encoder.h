// The kernels that only encoders need.
#pragma once

#include "engine/backend/gpu/commands/encoder.h"
#include "engine/backend/gpu/kernels/common.h"

namespace shoal::gpu {

struct GeluKernel : NoSharedMemory {
  static SHOAL_DEVICE void run(const Gelu& c, Shared& /*shared*/) {
    constexpr float kRootOfHalf = 0.70710678F;
    const uint64_t index = thread_in_x();
    if (index < c.count) c.values[index] *= erfcf(-kRootOfHalf * c.values[index]) / 2;
  }
};

// A team for each head of each token. Its threads score a key each, and then share out the head's
// values. An encoder's texts are short, so this is a small part of its work.
struct AttendBothWaysKernel {
  struct Shared {
    float weights[kBlockTeams][kTeamThreads];
    float sums[kBlockTeams][kMaxHeadSize];  // each is one thread's own
  };

  static SHOAL_DEVICE void run(const AttendBothWays& c, Shared& shared) {
    const size_t row = block_index().x;
    // A spare team repeats the last head, since all must reach the barriers.
    const size_t head = smaller(team_in_y(), c.heads - 1);
    const StepRow& token = c.step.rows[row];
    const uint32_t length = token.before + 1 + token.after;
    const size_t stride = size_t{c.kv_heads} * c.head_size;
    const size_t start =
        (row - token.before) * stride + head / (c.heads / c.kv_heads) * c.head_size;
    const float* query = c.queries + (row * c.heads + head) * c.head_size;
    float* weights = shared.weights[team_index()];
    float* sums = shared.sums[team_index()];

    float largest = -INFINITY;
    float total = 0;
    for (uint32_t first = 0; first < length; first += kTeamThreads) {
      const uint32_t key = first + team_lane();
      const float score = key < length
                              ? c.scale * dot(query, c.keys + start + key * stride, c.head_size)
                              : -INFINITY;
      const float before = largest;
      largest = fmaxf(largest, max_across(score, kTeamThreads));
      const float shrink = expf(before - largest);
      const float weight = weights[team_lane()] = expf(score - largest);
      total = fmaf(total, shrink, sum_across(weight));
      sync_block();
      for (uint32_t at = team_lane(); at < c.head_size; at += kTeamThreads) {
        float sum = first == 0 ? 0 : sums[at] * shrink;
        for (uint32_t i = 0; i < smaller(kTeamThreads, length - first); ++i) {
          sum = fmaf(weights[i], c.values[start + (first + i) * stride + at], sum);
        }
        sums[at] = sum;
      }
      sync_block();
    }
    for (uint32_t at = team_lane(); at < c.head_size && head == team_in_y(); at += kTeamThreads) {
      c.output[(row * c.heads + head) * c.head_size + at] = sums[at] / total;
    }
  }

 private:
  static SHOAL_DEVICE float dot(const float* a, const float* b, uint32_t count) {
    float sum = 0;
    for (uint32_t i = 0; i < count; ++i) sum = fmaf(a[i], b[i], sum);
    return sum;
  }
};

}  // namespace shoal::gpu
