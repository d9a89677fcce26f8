// The seam between the GPU back end and a vendor's runtime, or the tests' emulator.
#pragma once

#include <memory>
#include <span>

#include "engine/backend/devices.h"
#include "engine/backend/gpu/commands.h"

namespace shoal::gpu {

// Commands captured so that one call starts them all. Must not outlive its device.
class Graph {
 public:
  virtual ~Graph() = default;
  virtual void start() = 0;
};

// One GPU, with one stream of work. One thread at a time may call. Failures throw an Error.
class Device {
 public:
  enum class Memory : uint8_t { kDevice, kPinned };

  virtual ~Device() = default;

  virtual const GpuInfo& info() const = 0;
  // Uninitialised, and aligned for the widest load.
  virtual std::unique_ptr<Buffer> allocate(Memory memory, uint64_t bytes) = 0;
  // Runs the commands in order after all earlier ones, without waiting for them.
  virtual void start(std::span<const Command> commands) = 0;
  virtual std::unique_ptr<Graph> capture(std::span<const Command> commands) = 0;
  virtual void wait() = 0;
};

// `index` is a place in `list_gpus()`.
std::unique_ptr<Device> open_device(unsigned index);

std::unique_ptr<Backend> make_backend(std::unique_ptr<Device> device, bool matrix_cores);

}  // namespace shoal::gpu
