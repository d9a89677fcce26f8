// A layer waits for the slowest of those that hold its experts. Which that is changes with the
// router's picks, so the wait is longer than any holder's mean.
#pragma once

#include <cstdint>
#include <span>

namespace shoal::planning {

struct ExpertHolder {
  uint32_t experts = 0;
  double load = 0;               // the fraction of all picks that fall on them
  double seconds_anyway = 0;     // even if none is picked: what the owner runs beside them
  double seconds_if_picked = 0;  // once, however many are: a host's link
  double seconds_per_pick = 0;
};

// The expected time until all are done with one token that picks `picks` different experts.
double expected_slowest(std::span<const ExpertHolder> holders, uint32_t picks);

// An estimate of the same for several tokens, with `picks` among them.
double likely_slowest(std::span<const ExpertHolder> holders, double picks);

}  // namespace shoal::planning
