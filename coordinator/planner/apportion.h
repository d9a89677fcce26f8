#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace shoal::planning {

// One of several that want a part of something that comes in whole units.
struct Claim {
  double seconds_anyway = 0;
  double seconds_per_unit = 0;
  uint32_t least = 1;
  uint32_t most = UINT32_MAX;
};

// Each claim with a `least` gets one unit. Then each further unit goes where it would be done
// soonest: first among those that have less than their least, and beyond a claim's most only if all
// have theirs.
std::vector<uint32_t> apportion(std::span<const Claim> claims, uint32_t units);

}  // namespace shoal::planning
