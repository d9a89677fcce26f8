// A worker's end of the Weights service (proto/shoal/v1/weights.proto).
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "engine/base/disk_file.h"
#include "engine/base/error.h"
#include "engine/gguf/file.h"
#include "engine/runtime/shard.h"

namespace grpc {
class Service;
}

namespace shoal::worker {

// A worker keeps the weights of so many models apart, each in a berth with a number.
inline constexpr uint32_t kMostBerths = 256;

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

// A file no longer has the bytes that were delivered. Another delivery mends that.
class WeightsDamaged : public Error {
 public:
  using Error::Error;
};

// The weights that one delivery provided. Any thread may call.
class HeldWeights {
 public:
  virtual ~HeldWeights() = default;

  // For its headers. A cached copy has holes where other workers' tensors would be.
  virtual const gguf::File& file() const = 0;
  // Of the model's bytes.
  virtual const std::string& fingerprint() const = 0;
  // Whether it has every tensor, and not only a share's.
  virtual bool is_whole() const = 0;
  // Throws unless all of `slices` can be read. Call it before loading them.
  virtual void require(std::span<const TensorSlice> slices) const = 0;
  // Gives the bytes that were delivered, or throws WeightsDamaged. For one thread, while this
  // lives.
  virtual Shard::Read reader() const = 0;
  // For a reader that makes its own checks.
  virtual const DiskFile& part(uint32_t index) const = 0;

  // The next delivery then checks all of this copy.
  void note_damage() const { found_damage_ = true; }
  bool found_damage() const { return found_damage_; }

 private:
  mutable std::atomic<bool> found_damage_ = false;
};

// Finds or receives the weights that a coordinator offers. Any thread may call.
class WeightStore {
 public:
  explicit WeightStore(WeightOptions options);
  ~WeightStore();

  // A synchronous service, to register on a server that stops before this is destroyed.
  grpc::Service& service();

  // The most that a share's tensors and the headers may add up to. Nothing if the worker may find
  // a copy of the model, and so need no room.
  std::optional<uint64_t> disk_bytes() const;

  // Breaks off the deliveries under way, whose coordinator has gone.
  void cancel_deliveries(uint32_t berth);
  // The same, and what was delivered may now be evicted.
  void release(uint32_t berth);

  // The weights of a berth's latest delivery; throws if `ticket` names another. Nothing evicts them
  // from the cache until the next.
  std::shared_ptr<const HeldWeights> open(std::string_view ticket) const;
  // The same for the draft model, or the MTP head's file, that came with them.
  std::shared_ptr<const HeldWeights> open_draft_model(std::string_view ticket) const;

 private:
  class Service;
  std::unique_ptr<Service> service_;
};

}  // namespace shoal::worker
