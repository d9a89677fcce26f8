// What keeps a schema from taking the coordinator's time and memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "coordinator/text/tokenizer/memory_meter.h"
#include "engine/base/error.h"

namespace shoal::grammar {

// Why one keyword cannot be enforced. Unless the schema is strict, it goes on without that keyword.
class Unenforceable : public Error {
 public:
  using Error::Error;
};

template <typename... Parts>
[[noreturn]] void cannot_enforce(const Parts&... parts) {
  throw Unenforceable(concat(parts...));
}

// The work of compiling one request, in units of about a small allocation.
class Budget {
 public:
  void spend(size_t units) {
    if (units > left_) fail("the schema is too large or too intricate to compile");
    left_ -= units;
    meter_.take(units * kBytesPerUnit);
  }
  size_t left() const { return left_; }
  void report_to(MemoryMeter meter) { meter_ = std::move(meter); }

 private:
  static constexpr size_t kUnits = 4'000'000;
  static constexpr size_t kBytesPerUnit = 32;

  size_t left_ = kUnits;
  MemoryMeter meter_;
};

// The memory that a vector holds, with what the allocator keeps beside it.
template <typename Item>
size_t held_bytes(const std::vector<Item>& items) {
  constexpr size_t kOverhead = 24;
  return items.capacity() == 0 ? 0 : kOverhead + items.capacity() * sizeof(Item);
}

// How many characters, items or keys there may be.
struct Count {
  static constexpr uint32_t kUnbounded = UINT32_MAX;

  uint32_t least = 0;
  uint32_t most = kUnbounded;

  bool bounded() const { return most != kUnbounded; }
  void narrow(Count other) {
    least = std::max(least, other.least);
    most = std::min(most, other.most);
  }
  // Counting stops where it no longer matters, so that the matcher's states recur.
  uint32_t after(uint32_t count) const { return bounded() || count < least ? count + 1 : count; }
};

}  // namespace shoal::grammar
