#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/base/error.h"
#include "engine/base/numbers.h"

namespace shoal::gpu {

// Device memory that one operation carves up. Commands run in order, so each operation starts
// with a fresh copy of the whole.
class Workspace {
 public:
  static constexpr uint64_t kAlignment = 256;

  Workspace() = default;
  Workspace(std::byte* start, uint64_t bytes)
      : next_(start), room_(bytes / kAlignment * kAlignment) {}

  uint64_t room() const { return room_; }

  template <typename T>
  T* take(uint64_t count) {
    const uint64_t bytes = round_up(count * sizeof(T), kAlignment);
    if (bytes > room_) fail("the GPU's workspace is ", bytes - room_, " bytes too small");
    room_ -= bytes;
    next_ += bytes;
    return reinterpret_cast<T*>(next_ - bytes);
  }

 private:
  std::byte* next_ = nullptr;
  uint64_t room_ = 0;
};

}  // namespace shoal::gpu
