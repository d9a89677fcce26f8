#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "engine/ops/device_speed.h"
#include "proto/transport/channels.h"
#include "worker/gpu_memory.h"

namespace shoal {

class Backend;
struct ModelLayout;

struct WorkerOptions {
  std::string listen = "127.0.0.1:0";  // port zero takes a free one
  LinkSecurity security;
  uint64_t memory_bytes = 0;         // zero for what is usable
  std::optional<DeviceSpeed> speed;  // measured when first asked for, unless given
  std::filesystem::path model_dir;   // empty for none
  std::filesystem::path cache_dir;   // empty for the default
  uint64_t cache_size = 0;           // zero for the default
  std::string join;                  // a coordinator's --cluster-listen address; empty for none
  std::string advertise;             // the address that it should dial; empty for `listen`
  // How long the weights stay on the device once their coordinator has gone or fallen silent.
  std::chrono::seconds keep_weights{600};

  // For a GPU. Before a model's first load, the back end gives way to one that has been
  // checked for that model.
  std::optional<GpuMemory> gpu_memory;
  uint64_t allocation_granule = 0;
  std::function<std::unique_ptr<Backend>(const ModelLayout&)> open_checked;
};

// Each model gets a back end of its own. Any thread may call it, and it may throw an Error.
using OpenBackend = std::function<std::unique_ptr<Backend>()>;

// A worker: holds shares of models and runs their steps, for one coordinator at a time. It serves
// on threads of its own from construction to destruction. Any thread may call.
class WorkerServer {
 public:
  // Throws an Error if it cannot listen.
  WorkerServer(const OpenBackend& open_backend, const WorkerOptions& options);
  ~WorkerServer();

  // HOST:PORT, with the port that was bound.
  std::string address() const;

  // Asks the coordinator to do without this worker, serves until it does, and then serves no more.
  // Returns false if that has not happened within `timeout`. Call at most once.
  bool drain(std::chrono::milliseconds timeout);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace shoal
