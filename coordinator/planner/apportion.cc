#include "coordinator/planner/apportion.h"

#include <algorithm>
#include <utility>

namespace shoal::planning {

std::vector<uint32_t> apportion(std::span<const Claim> claims, uint32_t units) {
  std::vector<uint32_t> given;
  const auto rank = [&](size_t index) {
    const Claim& claim = claims[index];
    const int urgency = given[index] >= claim.most ? 2 : given[index] >= claim.least ? 1 : 0;
    return std::pair(urgency, claim.seconds_anyway + (given[index] + 1) * claim.seconds_per_unit);
  };
  std::vector<std::pair<int, double>> ranks;
  uint32_t dealt = 0;
  for (const Claim& claim : claims) {
    dealt += given.emplace_back(std::min(claim.least, 1U));
    ranks.push_back(rank(ranks.size()));
  }
  for (; dealt < units; ++dealt) {
    const size_t index = std::ranges::min_element(ranks) - ranks.begin();
    ++given[index];
    ranks[index] = rank(index);
  }
  return given;
}

}  // namespace shoal::planning
