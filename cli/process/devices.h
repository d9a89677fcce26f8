// From `--device` to a back end that a worker can serve with.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/backend/devices.h"
#include "engine/model/layout.h"
#include "worker/server.h"

namespace shoal::cli {

struct Device {
  std::string name = "cpu";    // as --device spells it
  std::optional<GpuInfo> gpu;  // as listed, so not yet opened
  unsigned index = 0;
  GpuVariant variant;  // the most that it may use
  std::string known_fault;
  bool was_named = true;  // and not chosen by `auto`

  // Of a GPU. Opens it, unless it is integrated.
  GpuMemory memory() const;
};

struct GpuName {
  std::string runtime;
  unsigned index = 0;
};

// Of a value of --device, without asking the driver. Throws an Error if it is no GPU's name.
GpuName parse_gpu_name(const std::string& given);

// Every GPU in the list.
std::vector<Device> devices_of(const GpuList& list);

// The devices that the values of --device name; none is `auto`. That takes the discrete GPUs, or
// else the integrated ones, or else the CPU, and a GPU build then logs why. Throws an Error for a
// device that is not there.
std::vector<Device> choose_devices(std::span<const std::string> names);

// Tunes the device, unless that is remembered, and sets `options` for a worker on it. Its kernels
// will be checked before it loads a model. A GPU that cannot run them is an Error if it was named;
// otherwise this logs why and returns null.
OpenBackend open_gpu(Device device, WorkerOptions& options);

// The first of `devices` that opens, or else the CPU.
OpenBackend open_first(std::span<const Device> devices, const CpuOptions& cpu,
                       WorkerOptions& options);

}  // namespace shoal::cli
