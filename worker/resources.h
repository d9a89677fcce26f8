#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "engine/backend/backend.h"
#include "engine/ops/device_speed.h"
#include "proto/transport/event_loop.h"
#include "worker/pulse.h"
#include "worker/resident_weights.h"
#include "worker/weights/weight_store.h"

namespace shoal::worker {

// What a worker has from one coordinator to the next.
struct Resources {
  std::unique_ptr<Backend> backend;
  WeightStore weights;
  uint64_t memory_bytes = 0;
  std::optional<DeviceSpeed> speed;
  std::function<std::unique_ptr<Backend>(const ModelLayout&)> open_checked;  // may be empty
  Clock::duration keep_weights{};
  ResidentWeights on_device;
  std::string plan_basis;  // of the plan that those are for
  Pulse pulse;
};

}  // namespace shoal::worker
