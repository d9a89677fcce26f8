#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "engine/backend/backend.h"
#include "proto/transport/event_loop.h"
#include "worker/resident_weights.h"

namespace shoal::worker {

// One model's place on a worker. It outlives sessions, so that the next coordinator loads only what
// is new.
struct Berth {
  uint32_t number = 0;
  std::unique_ptr<Backend> backend;  // null while it holds nothing
  ResidentWeights on_device;
  std::string model;       // as the last session's Hello had it
  std::string plan_basis;  // of the plan that the weights are for
  bool has_session = false;
  // Of a share that is loaded or being loaded. While it is not zero, only the session may touch the
  // back end and the weights.
  uint64_t claimed_bytes = 0;
  EventLoop::Timer keeping;  // frees the weights, unless a session begins
};

// A worker's berths, and the memory that they share. Only the loop's thread may call.
class Berths {
 public:
  explicit Berths(uint64_t memory_bytes) : memory_bytes_(memory_bytes) {}

  uint64_t memory_bytes() const { return memory_bytes_; }

  // For a new session: the free one that has that model, or any free one, or a new one. Null if
  // there are too many. It stays where it is for as long as this does.
  Berth* take(const std::string& model);
  // The numbers of those with no session.
  std::vector<uint32_t> vacant() const;
  // Whether `bytes` fit beside what the others are using. If so, it frees as many of the weights
  // that they only keep as are in the way.
  bool make_room(const Berth& own, uint64_t bytes);

 private:
  uint64_t memory_bytes_;
  std::deque<Berth> berths_;
};

}  // namespace shoal::worker
