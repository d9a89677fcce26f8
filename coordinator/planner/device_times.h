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
  // The three parts of some layers. The first is all but their feed-forward networks.
  double before_networks(const LayerSums& layers, const StepShape& step) const;
  double networks(const LayerSums& layers, const StepShape& step) const {
    return of(layers.networks, 1, step.tokens);
  }
  // All the routed experts, and what runs beside them.
  double experts(const LayerSums& layers, const StepShape& step) const;
  double head(double outputs) const { return outputs > 0 ? of(sums.head(), 1, outputs) : 0; }
};

}  // namespace shoal::planning
