#include "coordinator/planner/expert_dealing.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>

#include "engine/base/error.h"

namespace shoal::planning {
namespace {

// Runs of experts, which lie together in the file.
std::vector<Hand> deal_in_order(std::span<const Holding> holdings) {
  std::vector<Hand> hands;
  uint32_t next = 0;
  for (const Holding& holding : holdings) {
    Hand& hand = hands.emplace_back();
    hand.experts.resize(holding.experts);
    std::iota(hand.experts.begin(), hand.experts.end(), next);
    next += holding.experts;
  }
  for (Hand& hand : hands) hand.load = static_cast<double>(hand.experts.size()) / next;
  return hands;
}

}  // namespace

std::vector<double> popularity_of(std::span<const uint64_t> picks) {
  const double total = std::accumulate(picks.begin(), picks.end(), 0.0);
  if (total == 0) return {};
  // An expert that has not been picked yet may still be.
  std::vector<double> popularity;
  for (const uint64_t count : picks) {
    popularity.push_back(static_cast<double>(count + 1) /
                         (total + static_cast<double>(picks.size())));
  }
  return popularity;
}

std::vector<double> typical_popularity(std::span<const std::vector<double>> layers) {
  std::vector<double> typical;
  for (std::vector<double> layer : layers) {
    std::ranges::sort(layer, std::greater());
    typical.resize(std::max(typical.size(), layer.size()));
    std::transform(layer.begin(), layer.end(), typical.begin(), typical.begin(), std::plus());
  }
  const double total = std::accumulate(typical.begin(), typical.end(), 0.0);
  for (double& share : typical) share /= total;
  return typical;
}

// From the hottest down, each goes to the holder that lacks the most load for each place it has
// left.
std::vector<Hand> deal_experts(std::span<const Holding> holdings,
                               std::span<const double> popularity) {
  if (popularity.empty()) return deal_in_order(holdings);
  std::vector<uint32_t> hottest_first(popularity.size());
  std::iota(hottest_first.begin(), hottest_first.end(), 0);
  std::ranges::stable_sort(hottest_first, std::greater(),
                           [&](uint32_t expert) { return popularity[expert]; });

  std::vector<Hand> hands(holdings.size());
  for (const uint32_t expert : hottest_first) {
    Hand* neediest = nullptr;
    double most_need = std::numeric_limits<double>::lowest();
    for (size_t index = 0; index < hands.size(); ++index) {
      const size_t places = holdings[index].experts - hands[index].experts.size();
      if (places == 0) continue;
      const double need = (holdings[index].load - hands[index].load) / static_cast<double>(places);
      if (need > most_need) {
        neediest = &hands[index];
        most_need = need;
      }
    }
    invariant(neediest != nullptr, "the holdings have a place for every expert");
    neediest->experts.push_back(expert);
    neediest->load += popularity[expert];
  }
  for (Hand& hand : hands) std::ranges::sort(hand.experts);
  return hands;
}

}  // namespace shoal::planning
