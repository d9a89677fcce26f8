#pragma once

#include <cstddef>
#include <functional>
#include <utility>

namespace shoal {

// Work whose memory cannot be told from the size of its input says here what it is about to take.
// For one thread at a time.
class MemoryMeter {
 public:
  // It allows everything.
  MemoryMeter() = default;
  // `take` stops the work by throwing.
  explicit MemoryMeter(std::function<void(size_t bytes)> take) : take_(std::move(take)) {}

  void take(size_t bytes) const {
    if (take_) take_(bytes);
  }

 private:
  std::function<void(size_t)> take_;
};

}  // namespace shoal
