#pragma once

#include "engine/backend/backend.h"
#include "engine/backend/gpu/queue.h"

namespace shoal::gpu {

// `queue` is the back end's own.
DeviceSpeed measure_speed(Backend& backend, Queue& queue, const GpuInfo& info);

}  // namespace shoal::gpu
