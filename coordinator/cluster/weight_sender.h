// The coordinator's end of the Weights service (proto/shoal/v1/weights.proto).
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <stop_token>
#include <string>

#include "engine/base/error.h"
#include "engine/gguf/file.h"
#include "engine/model/layout.h"

namespace grpc {
class Channel;
}

namespace shoal::cluster {

class OpenedModel;

enum class WeightSource : uint8_t { kCoordinatorPath, kModelDir, kCache };

// For the log, such as "its cache".
const char* source_text(WeightSource source);

struct Delivery {
  std::string ticket;  // for the worker's WeightStore::open
  WeightSource source = WeightSource::kCache;
  uint64_t bytes_sent = 0;
  WeightSource draft_model_source = WeightSource::kCache;  // if it was among them
};

// The link broke or the caller asked to stop. Delivering again resumes.
class DeliveryInterrupted : public Error {
 public:
  using Error::Error;
};

// The share is more than the worker's cache can hold. A smaller one may fit.
class NoRoomForShare : public Error {
 public:
  NoRoomForShare(const std::string& cause, uint64_t room) : Error(cause), room_bytes(room) {}

  // The most that the cache could give this model, as a sum of the headers and of a share's
  // `slices_of`. The refused share's sum is above it.
  uint64_t room_bytes;
};

// The model's file no longer has the bytes that it was opened with. No worker is at fault.
class ModelChanged : public Error {
 public:
  using Error::Error;
};

// Sees to it that workers have their shares of one model, and of the file of its draft model
// or MTP head if it has one. It holds one chunk in memory for each worker. Any thread may call.
class WeightSender {
 public:
  using Progress = std::function<void(uint64_t sent, uint64_t total)>;

  // Fingerprints are remembered under `cache_dir`; empty stands for a worker's default.
  explicit WeightSender(const gguf::File& file, const std::filesystem::path& cache_dir = {},
                        const gguf::File* draft_file = nullptr);
  ~WeightSender();

  // Blocks until the worker has the headers and `slices`. Call it for all workers at once, each
  // on a thread of its own, and with a channel that carries nothing else. `progress` runs on that
  // thread, and only if there is something to send. Throws one of the errors above, or a plain
  // Error where trying again would not help. Any `draft_slices` are of `draft_file`. The `berth` is
  // from the worker's welcome.
  Delivery deliver(const std::shared_ptr<grpc::Channel>& channel,
                   std::span<const TensorSlice> slices, const Progress& progress = {},
                   const std::stop_token& stop = {}, std::span<const TensorSlice> draft_slices = {},
                   uint32_t berth = 0) const;

  // The same ahead of time, while the worker may still be running another share of this model,
  // which stays whole. Where its disk has no room for both, nothing is sent. It throws what
  // `deliver` would, so once it has returned, the share can be delivered.
  void stage(const std::shared_ptr<grpc::Channel>& channel, std::span<const TensorSlice> slices,
             const Progress& progress = {}, const std::stop_token& stop = {},
             std::span<const TensorSlice> draft_slices = {}, uint32_t berth = 0) const;

 private:
  std::unique_ptr<OpenedModel> model_;
  std::unique_ptr<OpenedModel> draft_model_;  // may be null
};

}  // namespace shoal::cluster
