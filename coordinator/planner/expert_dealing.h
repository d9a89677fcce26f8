// Which experts each holder gets, once it is settled how many.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "coordinator/planner/plan.h"

namespace shoal::planning {

// Each expert's expected fraction of a layer's picks, given how often each was picked so far.
// Empty, for all alike, if there are no counts.
std::vector<double> popularity_of(std::span<const uint64_t> picks);

// The same for a typical layer of those that have one, with the hottest expert first.
std::vector<double> typical_popularity(std::span<const std::vector<double>> layers);

struct Hand {
  std::vector<uint32_t> experts;  // ascending
  double load = 0;
};

// Gives each holding its number of experts, so chosen that its load comes as near as it can to the
// one that it asks for. A fast worker with room for few experts thus gets the hottest.
std::vector<Hand> deal_experts(std::span<const Holding> holdings,
                               std::span<const double> popularity);

}  // namespace shoal::planning
