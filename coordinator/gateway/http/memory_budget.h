#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

namespace shoal::gateway {

enum class MemoryUse : uint8_t {
  kInput,   // to refuse it loses nothing: the client tries again
  kOutput,  // to refuse it loses an answer
};

// The memory that all requests share. A quarter is a reserve that only output may take, so no queue
// can starve the replies that run. A claim must also leave a multiple of its own size free, so that
// large claims never take the room of far smaller ones, and the largest output is the first to
// fail. Copies are the same budget, and any thread may call.
class MemoryBudget {
 public:
  explicit MemoryBudget(size_t limit) : limit_(limit) {}

  size_t limit() const { return limit_; }
  size_t largest_claim() const { return limit_ - reserve() - limit_ / 16; }
  size_t claimed() const { return *claimed_; }

 private:
  friend class MemoryClaim;

  size_t reserve() const { return limit_ / 4; }
  // What all claims may come to, if one grows to this size.
  size_t room_for(size_t claim, MemoryUse use) const {
    const size_t left_free = use == MemoryUse::kInput ? reserve() + 16 * claim : 2 * claim;
    return limit_ - std::min(left_free, limit_ - largest_claim());
  }

  size_t limit_;
  std::shared_ptr<std::atomic<size_t>> claimed_ = std::make_shared<std::atomic<size_t>>(0);
};

// A part of a budget, which it gives back when destroyed. One thread at a time may call.
class MemoryClaim {
 public:
  MemoryClaim(MemoryBudget budget, MemoryUse use) : budget_(std::move(budget)), use_(use) {}
  ~MemoryClaim() { release(); }
  MemoryClaim(const MemoryClaim&) = delete;
  MemoryClaim& operator=(const MemoryClaim&) = delete;

  const MemoryBudget& budget() const { return budget_; }
  size_t bytes() const { return bytes_; }

  // Changes nothing if there is no room to grow so far.
  [[nodiscard]] bool resize(size_t bytes) {
    std::atomic<size_t>& claimed = *budget_.claimed_;
    size_t before = claimed;
    do {
      if (bytes > bytes_ && before - bytes_ + bytes > budget_.room_for(bytes, use_)) return false;
    } while (!claimed.compare_exchange_weak(before, before - bytes_ + bytes));
    bytes_ = bytes;
    return true;
  }

  void release() { *budget_.claimed_ -= std::exchange(bytes_, 0); }

 private:
  MemoryBudget budget_;
  MemoryUse use_;
  size_t bytes_ = 0;
};

}  // namespace shoal::gateway
