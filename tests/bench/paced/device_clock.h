#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <fstream>

namespace shoal::paced {

// The time of a device that works through a queue while its host goes on, as a GPU does. Deadlines
// are absolute, so a host that wakes late loses only that moment. One thread at a time may call.
class DeviceClock {
 public:
  // Each stretch of work becomes a line of `timeline`: its start and its end, in nanoseconds of
  // CLOCK_MONOTONIC, and the rows of its step.
  explicit DeviceClock(const std::filesystem::path& timeline);

  void begin_step(uint32_t rows) { rows_ = rows; }
  void enqueue(double seconds);

  using Time = std::chrono::steady_clock::time_point;
  // When all that is in the queue will be done.
  Time done_at() const { return done_at_; }
  void sleep_until(Time time);

 private:
  void end_stretch();

  std::ofstream timeline_;
  Time busy_since_, done_at_;
  uint32_t rows_ = 0;
};

}  // namespace shoal::paced
