// How long one device takes over the parts of a step, from bytes read and multiply-adds.
#pragma once

#include <cstdint>

#include "coordinator/planner/model_sums.h"
#include "engine/model/share.h"
#include "engine/ops/device_speed.h"

namespace shoal::planning {

// The mean step of a workload's prefill or decode.
struct StepShape {
  double tokens = 1;
  double sequences = 1;
  double outputs = 0;
  double depth = 0;         // of its tokens in their sequences
  bool overlapped = false;  // other steps are in the other stages meanwhile
};

// In seconds. Borrows everything.
struct DeviceTimes {
  const ModelSums& sums;
  const DeviceSpeed& speed;
  const Capacity& capacity;

  // For `rows` products in all, with the matrices read `reads` times.
  double of(const Matrices& matrices, double reads, double rows) const;
  // With the routers.
  double mixers(const LayerSums& layers, const StepShape& step) const;
  // The dense FFNs, or all the experts.
  double networks(const LayerSums& layers, const StepShape& step) const;
  double head(double outputs) const { return outputs > 0 ? of(sums.head(), 1, outputs) : 0; }

  // The arithmetic of one layer, for a pair of a query and a key, and for a token.
  double attention() const;
  double delta_rule() const;
};

}  // namespace shoal::planning
