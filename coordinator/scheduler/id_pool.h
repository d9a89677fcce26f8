#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

#include "engine/base/error.h"

namespace shoal {

// The unused numbers among `size`, for pages or slots. The last one returned is the first taken,
// so a lightly used cluster keeps to the same memory.
class IdPool {
 public:
  explicit IdPool(uint32_t size = 0) : size_(size), free_(size) {
    std::iota(free_.rbegin(), free_.rend(), 0U);
  }

  uint32_t size() const { return size_; }
  uint32_t used() const { return size_ - static_cast<uint32_t>(free_.size()); }
  bool exhausted() const { return free_.empty(); }

  uint32_t take() {
    invariant(!exhausted(), "the taker has made room");
    const uint32_t id = free_.back();
    free_.pop_back();
    return id;
  }

  void give_back(uint32_t id) { free_.push_back(id); }

 private:
  uint32_t size_;
  std::vector<uint32_t> free_;
};

}  // namespace shoal
