#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "engine/backend/backend.h"
#include "engine/ops/device_speed.h"
#include "proto/transport/event_loop.h"
#include "worker/berths.h"
#include "worker/pulse.h"
#include "worker/weights/weight_store.h"

namespace shoal::worker {

// What a worker's sessions share, and what it has from one coordinator to the next.
struct Resources {
  std::function<std::unique_ptr<Backend>()> open_backend;
  std::function<std::unique_ptr<Backend>(const ModelLayout&)> open_checked;  // may be empty
  std::string device;  // as the latest back end names it
  std::optional<DeviceSpeed> speed;
  WeightStore weights;
  Berths berths;
  Clock::duration keep_weights{};
  Pulse pulse;

  Backend& backend_of(Berth& berth) const {
    if (!berth.backend) berth.backend = open_backend();
    return *berth.backend;
  }
};

}  // namespace shoal::worker
