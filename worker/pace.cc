#include "worker/pace.h"

#include <algorithm>
#include <chrono>
#include <ctime>

#include "engine/backend/backend.h"

namespace shoal::worker {
namespace {

using Seconds = std::chrono::duration<double>;

Seconds time_on_a_core() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

// The part of the time that the system lets this thread run when it wants to.
double running_fraction() {
  constexpr Seconds kWatched{0.3};
  const auto start = std::chrono::steady_clock::now();
  const Seconds before = time_on_a_core();
  Seconds passed{};
  while (passed < kWatched) passed = std::chrono::steady_clock::now() - start;
  return std::min(1.0, (time_on_a_core() - before) / passed);
}

}  // namespace

// A speed is the median of short tries, so it shows a throttled or shared device, but not a process
// that is stopped between tries. Such a process would also take very long to measure.
double pace_of(Backend& backend, const std::optional<DeviceSpeed>& usual) {
  constexpr double kWorthMeasuring = 0.25;
  const double running = running_fraction();
  if (running < kWorthMeasuring || !usual) return running;
  const DeviceSpeed now = backend.measure_speed();
  return std::min({running, now.decode_bytes_per_second / usual->decode_bytes_per_second,
                   now.prefill_multiply_adds_per_second / usual->prefill_multiply_adds_per_second});
}

}  // namespace shoal::worker
