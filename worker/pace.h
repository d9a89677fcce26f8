#pragma once

#include <optional>

#include "engine/ops/device_speed.h"

namespace shoal {
class Backend;
}

namespace shoal::worker {

// The part of its `usual` speed that the device has now, up to one. It takes about a second, and
// the back end must hold no share.
double pace_of(Backend& backend, const std::optional<DeviceSpeed>& usual);

}  // namespace shoal::worker
