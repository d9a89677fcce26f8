#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <memory>
#include <utility>

namespace shoal::gateway {

// The memory that all requests share. A claim may grow only while it leaves sixteen times its own
// size free, or an eighth of the whole. So large claims never take the room of far smaller ones.
// Copies are the same budget, and any thread may call.
class MemoryBudget {
 public:
  explicit MemoryBudget(size_t limit) : limit_(limit) {}

  size_t limit() const { return limit_; }
  size_t largest_claim() const { return limit_ - limit_ / 8; }
  size_t claimed() const { return *claimed_; }

 private:
  friend class MemoryClaim;

  size_t room_for(size_t claim) const { return limit_ - std::min(16 * claim, limit_ / 8); }

  size_t limit_;
  std::shared_ptr<std::atomic<size_t>> claimed_ = std::make_shared<std::atomic<size_t>>(0);
};

// A part of a budget, which it gives back when destroyed. One thread at a time may call.
class MemoryClaim {
 public:
  explicit MemoryClaim(MemoryBudget budget) : budget_(std::move(budget)) {}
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
      if (bytes > bytes_ && before - bytes_ + bytes > budget_.room_for(bytes)) return false;
    } while (!claimed.compare_exchange_weak(before, before - bytes_ + bytes));
    bytes_ = bytes;
    return true;
  }

  void release() { *budget_.claimed_ -= std::exchange(bytes_, 0); }

 private:
  MemoryBudget budget_;
  size_t bytes_ = 0;
};

}  // namespace shoal::gateway
