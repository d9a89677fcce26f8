#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <utility>

#include "coordinator/gateway/api/json.h"

namespace shoal::gateway {

// Text that is spelt only as it is taken. Log-probabilities take eight times their room as text and
// sixty times as a tree, so a long reply must never be either as a whole. For one thread at a time.
class LazyText {
 public:
  LazyText() = default;
  explicit LazyText(std::string text) { add(std::move(text)); }

  void add(std::string text);
  // Each function is called for the indexes below `count`, once each and in order.
  void add_each(size_t count, std::function<std::string(size_t index)> piece);
  void add_array(size_t count, std::function<Json(size_t index)> item);

  // The text that was added, and whatever its functions are said to hold.
  size_t held_bytes() const { return held_bytes_; }
  void count_held(size_t bytes) { held_bytes_ += bytes; }

  // The next pieces, until they come to `enough` bytes. Empty once all has been taken.
  std::string take(size_t enough = SIZE_MAX);

 private:
  struct Run {
    size_t count;
    std::function<std::string(size_t)> piece;
    size_t taken = 0;
  };

  std::deque<Run> runs_;
  size_t held_bytes_ = 0;
};

// The text of an object that has some fields, up to where the value of one more begins.
std::string open_at(const Json& object, const char* next_field);

}  // namespace shoal::gateway
