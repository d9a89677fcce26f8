#pragma once

#include "engine/backend/backend.h"
#include "engine/backend/cpu/kernels.h"
#include "engine/backend/cpu/thread_pool.h"

namespace shoal::cpu {

// `kernels` and `pool` are the back end's own. Holds up to 200 MB meanwhile.
DeviceSpeed measure_speed(Backend& backend, const Kernels& kernels, ThreadPool& pool);

}  // namespace shoal::cpu
