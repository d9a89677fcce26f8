// Gated DeltaNet: the convolution and the delta rule.
#pragma once

#include "engine/backend/gpu/kernels/common.h"

namespace shoal::gpu {

// A thread for each channel of each row. That of a segment's first row also takes the other rows
// that reach into the history, so that nothing else reads what it then overwrites.
struct ConvolveKernel : NoSharedMemory {
  static SHOAL_DEVICE void run(const Convolve& c, Shared& /*shared*/) {
    const StepRow row = c.step.rows[block_index().x];
    const uint32_t channel = thread_in_y();
    const RowHistory& places = c.places;
    const uint32_t kept = places.kept;
    if (channel >= c.width || (row.before != 0 && row.before < kept)) return;
    const size_t width = c.width;
    const uint32_t first_row = block_index().x - row.before;
    const uint32_t first = row.position - row.before;
    const auto in_batch = [&](uint32_t position) {
      return (first_row + (position - first)) * width + channel;
    };
    const auto history = [&](uint64_t place) { return c.history + place * width + channel; };
    const auto input = [&](uint32_t position) {
      if (position >= first) return c.input[in_batch(position)];
      return *history(places.in_slot(row.slot, position));
    };

    const bool owns_history = row.before == 0;
    const uint32_t end = row.position + row.after + 1;
    const uint32_t stop = owns_history && kept != 0 ? smaller(first + kept, end) : row.position + 1;
    for (uint32_t position = row.position; position < stop; ++position) {
      float sum = 0;
      for (uint32_t past = places.window_start(position); past <= position; ++past) {
        sum = fmaf(c.kernel[(kept - (position - past)) * width + channel], input(past), sum);
      }
      c.output[in_batch(position)] = silu(sum);
      const uint32_t snapshot = c.step.rows[first_row + (position - first)].snapshot;
      if (snapshot == StepRow::kNoSnapshot) continue;
      for (uint32_t past = places.window_start(position + 1); past <= position; ++past) {
        *history(places.in_snapshot(snapshot, past)) = input(past);
      }
    }
    if (!owns_history) return;
    const uint32_t needed = places.window_start(end - row.undoable);
    for (uint32_t position = needed > first ? needed : first; position < end; ++position) {
      *history(places.in_slot(row.slot, position)) = input(position);
    }
  }
};

// Where one token's vectors for one value head lie.
struct DeltaHead {
  const float *query, *key, *value;

  SHOAL_DEVICE DeltaHead(const DeltaRule& c, size_t row, uint32_t head) {
    const float* mixed = c.mixed + row * (2 * c.key_heads + c.value_heads) * c.size;
    query = mixed + c.key_head(head) * c.size;
    key = query + c.key_heads * c.size;
    value = mixed + (2 * c.key_heads + head) * c.size;
  }
};

// Where they lie in the log, whose rows hold the keys, the values and then the factors.
struct LoggedHead {
  float *key, *value;
  DeltaFactors* factors;

  SHOAL_DEVICE LoggedHead(const DeltaRule& c, uint32_t slot, uint32_t position, uint32_t head) {
    float* row = c.log + c.places.log().in_slot(slot, position) * c.log_width;
    key = row + c.key_head(head) * c.size;
    value = row + (c.key_heads + head) * c.size;
    factors = reinterpret_cast<DeltaFactors*>(row + (c.key_heads + c.value_heads) * c.size) + head;
  }
};

// A team for each head of each row.
struct DeltaFactorsKernel : NoSharedMemory {
  static SHOAL_DEVICE void run(const DeltaRule& c, Shared& /*shared*/) {
    const uint32_t head = block_index().y * kBlockTeams + team_index();
    if (head >= c.value_heads) return;
    const DeltaHead vectors(c, block_index().x, head);
    const float key_squares = sum_of_squares(vectors.key, c.size) + c.epsilon;
    const float query_squares = sum_of_squares(vectors.query, c.size) + c.epsilon;
    if (team_lane() != 0) return;
    const size_t at = size_t{block_index().x} * c.value_heads + head;
    const float alpha = c.alpha[at] + c.alpha_bias[head];
    const float softplus = alpha > 20 ? alpha : log1pf(expf(alpha));
    c.factors[at] = {expf(c.decay_rate[head] * softplus), logistic(c.beta[at]),
                     1 / sqrtf(key_squares), 1 / sqrtf(query_squares * static_cast<float>(c.size))};
  }
};

// The rows of a head's state are independent. A few threads hold one in their registers for the
// whole segment.
struct DeltaRecurrenceKernel : NoSharedMemory {
  using Slice = Pack<float, DeltaRule::kThreadValues>;
  static_assert(DeltaRule::kThreadValues * kTeamThreads >= kMaxHeadSize);

  static SHOAL_DEVICE void run(const DeltaRule& c, Shared& /*shared*/) {
    const uint32_t threads = c.row_threads();
    const uint32_t index = (block_index().z * kBlockThreads + thread_index()) / threads;
    if (index >= c.size) return;
    const uint32_t head = block_index().y;
    const size_t first_row = c.step.first_rows[block_index().x];
    const StepRow first = c.step.rows[first_row];
    const auto stored = [&](uint64_t place) {
      return c.states + ((place * c.value_heads + head) * c.size + index) * c.size;
    };
    const uint32_t start = first.position - first.logged;
    const uint32_t end = first.position + first.after + 1;
    Slice state = start == 0 ? Slice{} : read(c, stored(first.slot));
    const auto take = [&](const Update& token, uint32_t position) {
      const DeltaFactors& factors = token.factors;
      const float recalled = dot(state, token.key, threads) * factors.decay * factors.key_scale;
      const float correction = factors.beta * (token.value - recalled) * factors.key_scale;
      SHOAL_UNROLL
      for (uint32_t i = 0; i < DeltaRule::kThreadValues; ++i) {
        state.at[i] = fmaf(correction, token.key.at[i], state.at[i] * factors.decay);
      }
      if (position + 1 + first.undoable == end) write(c, state, stored(first.slot));
    };

    // Each token's inputs are on their way while the one before is worked on.
    Inputs next = read_inputs(c, first_row, head, index);
    for (uint32_t position = start; position < first.position; ++position) {
      const LoggedHead logged(c, first.slot, position, head);
      take({read(c, logged.key), *logged.factors, logged.value[index]}, position);
    }
    for (uint32_t position = first.position; position < end; ++position) {
      const size_t row = first_row + (position - first.position);
      const Inputs now = next;
      if (position + 1 < end) next = read_inputs(c, row + 1, head, index);
      take(now.update, position);
      const float result = dot(state, now.query, threads) * now.update.factors.query_scale;
      if (thread_index() % threads == 0)
        c.output[(row * c.value_heads + head) * c.size + index] = result;
      if (now.snapshot != StepRow::kNoSnapshot) {
        write(c, state, stored(c.places.state_of_snapshot(now.snapshot)));
      }
    }
  }

 private:
  struct Update {
    Slice key;
    DeltaFactors factors;
    float value;
  };
  struct Inputs {
    Update update;
    Slice query;
    uint32_t snapshot;
  };

  static SHOAL_DEVICE Inputs read_inputs(const DeltaRule& c, size_t row, uint32_t head,
                                         uint32_t index) {
    const DeltaHead vectors(c, row, head);
    return {{read(c, vectors.key), c.factors[row * c.value_heads + head], vectors.value[index]},
            read(c, vectors.query),
            c.step.rows[row].snapshot};
  }

  // The threads take turns, four values each.
  static SHOAL_DEVICE uint32_t column(const DeltaRule& c, uint32_t i) {
    return i * c.row_threads() + thread_index() % c.row_threads() * 4;
  }

  static SHOAL_DEVICE Slice read(const DeltaRule& c, const float* vector) {
    Slice slice;
    SHOAL_UNROLL
    for (uint32_t i = 0; i < DeltaRule::kThreadValues; i += 4) {
      Float4 four{};
      if (column(c, i) < c.size) four = load<Float4>(vector + column(c, i));
      for (uint32_t j = 0; j < 4; ++j) slice.at[i + j] = four.at[j];
    }
    return slice;
  }

  static SHOAL_DEVICE void write(const DeltaRule& c, const Slice& slice, float* vector) {
    SHOAL_UNROLL
    for (uint32_t i = 0; i < DeltaRule::kThreadValues; i += 4) {
      if (column(c, i) >= c.size) continue;
      *reinterpret_cast<Float4*>(vector + column(c, i)) = {
          {slice.at[i], slice.at[i + 1], slice.at[i + 2], slice.at[i + 3]}};
    }
  }

  static SHOAL_DEVICE float dot(const Slice& a, const Slice& b, uint32_t threads) {
    float sums[4] = {};
    SHOAL_UNROLL
    for (uint32_t i = 0; i < DeltaRule::kThreadValues; ++i) {
      sums[i % 4] = fmaf(a.at[i], b.at[i], sums[i % 4]);
    }
    return sum_across((sums[0] + sums[1]) + (sums[2] + sums[3]), threads);
  }
};

// Normalises and gates the output in place, with a team for each head of each row. Nothing reads
// the log any more, so it also logs the undoable tokens.
struct DeltaGateKernel : NoSharedMemory {
  static SHOAL_DEVICE void run(const DeltaRule& c, Shared& /*shared*/) {
    const uint32_t head = block_index().y * kBlockTeams + team_index();
    if (head >= c.value_heads) return;
    const size_t start = (size_t{block_index().x} * c.value_heads + head) * c.size;
    float* output = c.output + start;
    const float scale = inverse_rms(sum_of_squares(output, c.size), c.size, c.epsilon);
    for (uint32_t i = team_lane(); i < c.size; i += kTeamThreads) {
      output[i] *= scale * c.head_norm[i] * silu(c.gate[start + i]);
    }

    const StepRow row = c.step.rows[block_index().x];
    if (row.after >= row.undoable) return;
    const DeltaHead vectors(c, block_index().x, head);
    const LoggedHead logged(c, row.slot, row.position, head);
    for (uint32_t i = team_lane(); i < c.size; i += kTeamThreads) {
      if (c.is_first_of_its_key(head)) logged.key[i] = vectors.key[i];
      logged.value[i] = vectors.value[i];
    }
    if (team_lane() == 0)
      *logged.factors = c.factors[size_t{block_index().x} * c.value_heads + head];
  }
};

}  // namespace shoal::gpu
