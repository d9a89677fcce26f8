#pragma once

#include <algorithm>
#include <chrono>
#include <limits>

#include "engine/backend/backend.h"

namespace shoal {

// The least time that `work` takes a device, in seconds, of the tries that fit in a twentieth of a
// second. Each try calls it `repeats` times and then waits.
template <typename Work>
double seconds_for(Backend& backend, unsigned repeats, Work work) {
  using Clock = std::chrono::steady_clock;
  // The first warms up, and the second may capture a graph.
  constexpr int kFewestTries = 3;
  backend.finish();
  const Clock::time_point end = Clock::now() + std::chrono::milliseconds(50);
  double least = std::numeric_limits<double>::infinity();
  for (int tries = 0; tries < kFewestTries || Clock::now() < end; ++tries) {
    const Clock::time_point start = Clock::now();
    for (unsigned i = 0; i < repeats; ++i) work();
    backend.finish();
    least = std::min(least, std::chrono::duration<double>(Clock::now() - start).count());
  }
  return least / repeats;
}

}  // namespace shoal
