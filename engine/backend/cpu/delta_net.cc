#include <algorithm>
#include <cmath>

#include "engine/backend/cpu/mixers.h"

namespace shoal::cpu {
namespace {

constexpr uint32_t kTaskChannels = 1024;

// Calls `task(segment, its first row, part)` for each of `parts` parts of each segment. Segments
// vary fastest, so that a long one is spread over all the threads.
template <typename Task>
void each_part(Context& context, const Batch& batch, uint32_t parts, const Task& task) {
  const size_t segments = batch.segments.size();
  const std::span<uint32_t> first_rows = context.take<uint32_t>(segments);
  for (uint32_t i = 0, row = 0; i < segments; row += batch.segments[i++].length)
    first_rows[i] = row;
  context.pool.run(segments * parts, [&](size_t i) {
    task(batch.segments[i % segments], first_rows[i % segments],
         static_cast<uint32_t>(i / segments));
  });
}

float softplus(float x) { return x > 20 ? x : std::log1p(std::exp(x)); }

}  // namespace

void convolve(Context context, const Batch& batch, Rows input, const Buffer& kernel, uint32_t taps,
              const Buffer& history, Rows output) {
  const size_t width = input.width;
  each_part(context, batch, ceil_div(input.width, kTaskChannels),
            [&](const Segment& segment, uint32_t row, uint32_t part) {
              const uint32_t channel = part * kTaskChannels;
              context.kernels.convolve(
                  {.input = input.row(row) + channel,
                   .kernel = kernel.as<float>() + channel,
                   .history = history.as<float>() + width * (taps - 1) * segment.slot + channel,
                   .output = output.row(row) + channel,
                   .stride = width,
                   .channels = std::min(kTaskChannels, input.width - channel),
                   .tokens = segment.length,
                   .taps = taps,
                   .fresh = segment.position == 0});
            });
}

void delta_rule(Context context, const Batch& batch, const DeltaNetConfig& config,
                const DeltaRuleInputs& in, const Buffer& states, Rows output) {
  const Kernels& kernels = context.kernels;
  const size_t size = config.head_size;
  each_part(context, batch, config.value_heads,
            [&](const Segment& segment, uint32_t first_row, uint32_t head) {
              float* state =
                  states.as<float>() + segment.slot * config.state_size() + head * size * size;
              if (segment.position == 0) std::fill_n(state, size * size, 0.0F);
              const float rate = in.decay_rate->as<float>()[head];
              const float bias = in.alpha_bias->as<float>()[head];
              const size_t key_width = config.key_heads * size;
              for (uint32_t row = first_row, end = row + segment.length; row < end;
                   row += kMaxDeltaTokens) {
                const float* queries = in.mixed.row(row) + head % config.key_heads * size;
                DeltaHead work{.queries = queries,
                               .keys = queries + key_width,
                               .values = in.mixed.row(row) + 2 * key_width + head * size,
                               .input_stride = in.mixed.width,
                               .output = output.row(row) + head * size,
                               .output_stride = output.width,
                               .state = state,
                               .size = config.head_size,
                               .tokens = std::min(kMaxDeltaTokens, end - row),
                               .epsilon = in.epsilon};
                for (uint32_t t = 0; t < work.tokens; ++t) {
                  work.decay[t] = std::exp(rate * softplus(in.alpha.row(row + t)[head] + bias));
                  work.beta[t] = 1 / (1 + std::exp(-in.beta.row(row + t)[head]));
                }
                kernels.delta_rule(work);
                for (uint32_t t = 0; t < work.tokens; ++t) {
                  float* result = work.output + t * work.output_stride;
                  kernels.norm(result, in.head_norm->as<float>(), work.size, in.epsilon, result);
                  kernels.swiglu(in.gate.row(row + t) + head * size, result, work.size, 1, result);
                }
              }
            });
}

}  // namespace shoal::cpu
