// The director is told the time, and never reads a clock.
#pragma once

#include <chrono>

namespace shoal::director {

using Time = std::chrono::steady_clock::time_point;
using Duration = Time::duration;

inline constexpr Time kNever = Time::max();

}  // namespace shoal::director
