#include "coordinator/planner/device_times.h"

#include <algorithm>

namespace shoal::planning {

// The decoding rate includes the arithmetic for one row.
double DeviceTimes::of(const Matrices& matrices, double reads, double rows) const {
  return reads * matrices.bytes / speed.decode_bytes_per_second +
         (rows - reads) * (matrices.int_multiply_adds / speed.prefill_multiply_adds_per_second +
                           matrices.float_multiply_adds / speed.float_multiply_adds_per_second);
}

double DeviceTimes::mixers(const LayerSums& layers, const StepShape& step) const {
  const ModelConfig& config = sums.config();
  const uint32_t kv_width = config.attention.kv_width();
  const auto kv_bytes = static_cast<double>(cache_bytes(capacity.key_type, kv_width) +
                                            cache_bytes(capacity.value_type, kv_width));
  // The state is read and written back.
  const double state_bytes = 2.0 * sizeof(float) * config.delta_net.state_size();
  const auto longer = [&](double bytes_per_sequence, double seconds_per_token) {
    return std::max(step.sequences * bytes_per_sequence / speed.decode_bytes_per_second,
                    step.tokens * seconds_per_token);
  };
  return of(layers.mixer, 1, step.tokens) +
         layers.attention_layers * step.depth * longer(kv_bytes, attention()) +
         layers.delta_net_layers * longer(state_bytes, delta_rule());
}

double DeviceTimes::networks(const LayerSums& layers, const StepShape& step) const {
  const MoeConfig& moe = sums.config().moe;
  return of(layers.ffn, 1, step.tokens) +
         of(layers.expert, experts_read(moe.experts, moe.experts_used, step.tokens),
            step.tokens * moe.experts_used);
}

// The score, and the weighted value.
double DeviceTimes::attention() const {
  return 2.0 * sums.config().attention.query_width() / speed.float_multiply_adds_per_second;
}

// The state times the key and the query, its update, and the convolution.
double DeviceTimes::delta_rule() const {
  const DeltaNetConfig& net = sums.config().delta_net;
  return (3.0 * static_cast<double>(net.state_size()) + net.conv_width() * net.conv_taps) /
         speed.float_multiply_adds_per_second;
}

}  // namespace shoal::planning
