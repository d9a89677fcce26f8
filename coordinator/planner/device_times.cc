#include "coordinator/planner/device_times.h"

#include <algorithm>

namespace shoal::planning {

// The decoding rate includes the arithmetic for one row.
double DeviceTimes::of(const Matrices& matrices, double reads, double rows) const {
  return reads * matrices.bytes / speed.decode_bytes_per_second +
         (rows - reads) * (matrices.int_multiply_adds / speed.prefill_multiply_adds_per_second +
                           matrices.float_multiply_adds / speed.float_multiply_adds_per_second);
}

double DeviceTimes::before_networks(const LayerSums& layers, const StepShape& step) const {
  const auto kv_bytes = static_cast<double>(cache_bytes(capacity.key_type, layers.cached_keys) +
                                            cache_bytes(capacity.value_type, layers.cached_values));
  // The state is read and written back.
  const double state_bytes = 2.0 * sizeof(float) * static_cast<double>(layers.state);
  const auto longer = [&](double bytes_per_sequence, double multiply_adds_per_token) {
    return std::max(step.sequences * bytes_per_sequence / speed.decode_bytes_per_second,
                    step.tokens * multiply_adds_per_token / speed.float_multiply_adds_per_second);
  };
  return of(layers.projections, 1, step.tokens) +
         step.depth * longer(kv_bytes, layers.multiply_adds_per_depth) +
         longer(state_bytes, layers.multiply_adds);
}

double DeviceTimes::experts(const LayerSums& layers, const StepShape& step) const {
  const MoeConfig& moe = sums.config().moe;
  return of(layers.beside_experts, 1, step.tokens) +
         of(layers.expert, experts_read(moe.experts, moe.experts_used, step.tokens),
            step.tokens * moe.experts_used);
}

}  // namespace shoal::planning
