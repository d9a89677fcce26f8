// The small kernels that treat each row alone.
#pragma once

#include "engine/backend/gpu/kernels/common.h"

namespace shoal::gpu {

struct SelectOutputsKernel : NoSharedMemory {
  static SHOAL_DEVICE void run(const SelectOutputs& c, Shared& /*shared*/) {
    const size_t row = block_index().x;
    const uint32_t column = thread_in_y();
    if (column >= c.width) return;
    c.output[row * c.width + column] = c.input[size_t{c.step.output_rows[row]} * c.width + column];
  }
};

struct AddKernel : NoSharedMemory {
  static SHOAL_DEVICE void run(const Add& c, Shared& /*shared*/) {
    const uint64_t index = thread_in_x();
    if (index < c.count) c.sum[index] += c.factor * c.addend[index];
  }
};

struct ScaleKernel : NoSharedMemory {
  static SHOAL_DEVICE void run(const Scale& c, Shared& /*shared*/) {
    const uint64_t index = thread_in_x();
    if (index < c.count) c.values[index] *= c.factor;
  }
};

struct NormKernel {
  struct Shared {
    float squares[kBlockTeams];
  };

  static SHOAL_DEVICE void run(const Norm& c, Shared& shared) {
    const float* input = c.input + size_t{block_index().x} * c.width;
    float* output = c.output + size_t{block_index().x} * c.width;
    float squares = 0;
    for (uint32_t first = thread_index(); first < c.width; first += kAtOnce * kBlockThreads) {
      const Values values = read(input, first, c.width);
      for (const float value : values.at) squares = fmaf(value, value, squares);
    }
    const float scale = inverse_rms(sum_across_block(squares, shared.squares), c.width, c.epsilon);
    for (uint32_t first = thread_index(); first < c.width; first += kAtOnce * kBlockThreads) {
      const Values values = read(input, first, c.width);
      const Values weights = read(c.weights, first, c.width);
      SHOAL_UNROLL
      for (uint32_t i = 0; i < kAtOnce; ++i) {
        const uint32_t at = first + i * kBlockThreads;
        if (at < c.width) output[at] = values.at[i] * scale * weights.at[i];
      }
    }
  }

 private:
  // Decode waits on this one block, and no compiler may move a load above a store that could
  // alias it. So the loads come several at once, rather than each with its own trip to memory.
  static constexpr uint32_t kAtOnce = 8;
  using Values = Pack<float, kAtOnce>;

  static SHOAL_DEVICE Values read(const float* from, uint32_t first, uint32_t width) {
    Values values;
    SHOAL_UNROLL
    for (uint32_t i = 0; i < kAtOnce; ++i) {
      const uint32_t at = first + i * kBlockThreads;
      const float value = from[at < width ? at : first];
      values.at[i] = at < width ? value : 0;
    }
    return values;
  }
};

struct AddSquaresKernel {
  struct Shared {
    float squares[kBlockTeams];
  };

  static SHOAL_DEVICE void run(const AddSquares& c, Shared& shared) {
    const size_t row = block_index().x;
    const float* input = c.input + row * c.width;
    float squares = 0;
    SHOAL_UNROLL_8
    for (uint32_t i = thread_index(); i < c.width; i += kBlockThreads) {
      squares = fmaf(input[i], input[i], squares);
    }
    squares = sum_across_block(squares, shared.squares);
    if (thread_index() == 0) c.sums[row * c.stride] += c.factor * squares;
  }
};

struct NormByKernel : NoSharedMemory {
  static SHOAL_DEVICE void run(const NormBy& c, Shared& /*shared*/) {
    const size_t row = block_index().x;
    const uint32_t column = thread_in_y();
    if (column >= c.width) return;
    c.values[row * c.width + column] *=
        c.weights[column] / sqrtf(c.mean_squares[row * c.stride] + c.epsilon);
  }
};

// A team for each head.
struct RotateKernel : NoSharedMemory {
  static SHOAL_DEVICE void run(const Rotate& c, Shared& /*shared*/) {
    const size_t row = block_index().x;
    const uint32_t head = block_index().y * kBlockTeams + team_index();
    const bool idle = head >= c.heads;
    float* values = c.values + (row * c.heads + (idle ? 0 : head)) * c.head_stride;
    if (!idle) norm_and_turn(c, c.angles + row * 2 * c.pairs, values);
    if (c.hadamard_size == 0) return;
    sync_block();
    if (!idle) hadamard(c, values);
  }

 private:
  static SHOAL_DEVICE void norm_and_turn(const Rotate& c, const float* angles, float* values) {
    const float scale =
        c.norm != nullptr ? inverse_rms(sum_of_squares(values, c.head_size), c.head_size, c.epsilon)
                          : 1;
    const auto normed = [&](uint32_t i) {
      return c.norm != nullptr ? values[i] * scale * c.norm[i] : values[i];
    };
    for (uint32_t pair = team_lane(); pair < c.pairs; pair += kTeamThreads) {
      const uint32_t first = c.adjacent ? 2 * pair : pair;
      const uint32_t second = first + (c.adjacent ? 1 : c.pairs);
      const float a = normed(first);
      const float b = normed(second);
      values[first] = a * angles[pair] - b * angles[c.pairs + pair];
      values[second] = a * angles[c.pairs + pair] + b * angles[pair];
    }
    for (uint32_t i = 2 * c.pairs + team_lane(); i < c.head_size; i += kTeamThreads) {
      values[i] = normed(i);
    }
  }

  // Each thread reads and writes only its own lane of the head.
  static SHOAL_DEVICE void hadamard(const Rotate& c, float* values) {
    const float scale = 1 / sqrtf(static_cast<float>(c.hadamard_size));
    for (uint32_t i = team_lane(); i < c.head_size; i += kTeamThreads) {
      float value = values[i] * scale;
      for (uint32_t distance = 1; distance < kTeamThreads; distance *= 2) {
        value = shuffle_float(value, distance) + ((i & distance) != 0 ? -value : value);
      }
      values[i] = value;
    }
    for (uint32_t distance = kTeamThreads; distance < c.hadamard_size; distance *= 2) {
      for (uint32_t i = team_lane(); i < c.head_size; i += kTeamThreads) {
        if ((i & distance) != 0) continue;
        const float a = values[i];
        const float b = values[i + distance];
        values[i] = a + b;
        values[i + distance] = a - b;
      }
    }
  }
};

template <typename Core>
struct ProbeKernel : NoSharedMemory {
  static SHOAL_DEVICE void run(const Probe& c, Shared& /*shared*/) {
    uint32_t seen = 0;
    SHOAL_UNROLL_4
    for (uint64_t i = thread_in_x(); i < c.count; i += uint64_t{c.blocks} * kBlockThreads) {
      const Pack<uint32_t, 4> words = c.data[i];
      for (const uint32_t word : words.at) seen |= word;
    }
    const typename Core::Operand operand{{seen}};
    typename Core::Sums sums[Probe::kChains] = {};
    // Unlike starts keep the compiler from merging the chains.
    for (uint32_t i = 0; i < Probe::kChains; ++i) sums[i].at[0] = static_cast<int32_t>(i);
    for (uint32_t round = 0; round < c.rounds; ++round) {
      SHOAL_UNROLL
      for (auto& chain : sums) Core::multiply_add(operand, operand, chain);
    }
    for (const auto& chain : sums) seen |= static_cast<uint32_t>(chain.at[0]);
    // Never so with zeroed data, which the compiler cannot know.
    if (seen == UINT32_MAX) c.data[0].at[0] = seen;
  }
};

}  // namespace shoal::gpu
