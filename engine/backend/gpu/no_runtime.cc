// Stands for runtime.cu in a build with no GPU toolkit.
#include "engine/backend/gpu/device.h"
#include "engine/base/error.h"

namespace shoal {

GpuList list_gpus() {
  return {.why_none = "no GPU can be used (this build has neither CUDA nor HIP; see docs/gpu.md)"};
}

std::unique_ptr<gpu::Device> gpu::open_device(unsigned /*index*/) { fail(list_gpus().why_none); }

}  // namespace shoal
