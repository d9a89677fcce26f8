// A worker's end of the Weights service (proto/shoal/v1/weights.proto).
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

#include "engine/gguf/file.h"
#include "engine/model/layout.h"

namespace grpc {
class Service;
}

namespace shoal::worker {

struct WeightOptions {
  // Searched, with its subfolders, for a file with the same bytes. Never written to.
  std::filesystem::path model_dir;
  // Empty for $XDG_CACHE_HOME/shoal or ~/.cache/shoal. Made when first needed.
  std::filesystem::path cache_dir;
  // The most disk space for received weights. Zero for four fifths of what the disk could give.
  uint64_t cache_size = 0;
  // Whether only this machine can reach the worker. With no model_dir, it may then open the
  // coordinator's own file.
  bool on_loopback = false;
};

// The weights that one delivery provided. While this lives, nothing evicts them from the cache.
class HeldWeights {
 public:
  virtual ~HeldWeights() = default;

  // A cached copy has holes where other workers' tensors would be.
  virtual const gguf::File& file() const = 0;
  // Throws unless all of `slices` can be read. Call it before loading them.
  virtual void require(std::span<const TensorSlice> slices) const = 0;
};

// Finds or receives the weights that a coordinator offers. Any thread may call.
class WeightStore {
 public:
  explicit WeightStore(WeightOptions options);
  ~WeightStore();

  // A synchronous service, to register on a server that stops before this is destroyed.
  grpc::Service& service();

  // The weights of the latest delivery; throws if `ticket` names another. Keep the result as long
  // as the shard loaded from it, and drop both before the next delivery, which may need the room.
  std::shared_ptr<const HeldWeights> open(std::string_view ticket) const;

 private:
  class Service;
  std::unique_ptr<Service> service_;
};

}  // namespace shoal::worker
