#include "coordinator/planner/tensor_split.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>

#include "coordinator/planner/apportion.h"
#include "coordinator/planner/layer_split.h"

namespace shoal::planning {
namespace {

// Few enough that noise in a measured speed seldom moves a cut.
constexpr uint32_t kTokenUnits = 32;
static_assert(kTokenUnits >= kMostPartners);

// How far the portions may turn from following speed to following memory.
constexpr double kBlends[] = {0, 0.25, 0.5, 0.75, 1};

std::vector<Claim> claims_for(std::span<const double> weights, uint32_t least) {
  std::vector<Claim> claims;
  for (const double weight : weights) {
    claims.push_back({.seconds_per_unit = 1 / weight, .least = least});
  }
  return claims;
}

// Cuts `whole` into `units` even ones, and gives each claim in turn a range of those.
std::vector<Range> deal(Range whole, uint32_t units, std::span<const Claim> claims) {
  std::vector<Range> parts;
  uint64_t dealt = 0;
  const auto cut = [&] {
    return whole.first + static_cast<uint32_t>(dealt * whole.size() / std::max(units, 1U));
  };
  for (const uint32_t given : apportion(claims, units)) {
    const uint32_t first = cut();
    dealt += given;
    parts.push_back({first, cut()});
  }
  return parts;
}

// Whole groups, or, if those are too few, each of them to several partners.
std::vector<Range> deal_axis(const Axis& axis, std::span<const Claim> claims) {
  const uint32_t groups = axis.size / axis.group;
  const bool divisible = axis.group > 1 && axis.group % axis.grain == 0;
  if (claims.size() <= groups || !divisible) {
    return deal({0, axis.size}, axis.size / std::lcm(axis.group, axis.grain), claims);
  }
  std::vector<Range> parts;
  for (uint32_t group = 0; group < groups; ++group) {
    const size_t end = (group + 1) * claims.size() / groups;
    const Range units{group * axis.group, (group + 1) * axis.group};
    const std::span<const Claim> sharers = claims.first(end).subspan(parts.size());
    std::ranges::copy(deal(units, axis.group / axis.grain, sharers), std::back_inserter(parts));
  }
  return parts;
}

// They add up to one.
std::vector<double> fractions(std::span<const size_t> team, const auto& amount_of) {
  std::vector<double> amounts;
  for (const size_t worker : team) amounts.push_back(std::max<double>(amount_of(worker), 1e-30));
  const double total = std::reduce(amounts.begin(), amounts.end());
  for (double& amount : amounts) amount /= total;
  return amounts;
}

Stage seat(const CostModel& costs, std::span<const size_t> team, std::span<const Space> limits,
           double blend) {
  Stage stage{.owner = team.front()};
  if (team.size() == 1) return stage;
  const Schedule steps = costs.schedule({});
  const uint32_t layers = costs.sums().config().layers();
  std::vector<double> weights = fractions(team, [&](size_t worker) {
    return 1 / steps.total([&](const StepShape& step) {
      return costs.seconds_alone(worker, 0, layers, step);
    });
  });
  const std::vector<double> memories = fractions(team, [&](size_t worker) {
    return static_cast<double>(std::min(limits[worker].memory, limits[worker].disk));
  });
  std::ranges::transform(weights, memories, weights.begin(), [blend](double speed, double memory) {
    return std::lerp(speed, memory, blend);
  });
  for (const Portion& portion : deal_portions(costs.sums().layout(), weights)) {
    stage.partners.push_back({team[stage.partners.size()], portion});
  }
  return stage;
}

}  // namespace

std::vector<Portion> deal_portions(const ModelLayout& layout, std::span<const double> weights) {
  const uint32_t vocabulary = layout.config.vocabulary;
  std::vector<Portion> portions;
  for (const Range tokens :
       deal({0, vocabulary}, std::min(kTokenUnits, vocabulary), claims_for(weights, 1))) {
    portions.push_back({.tokens = tokens, .others = static_cast<uint32_t>(weights.size() - 1)});
  }
  for (const Axis& axis : axes_of(layout)) {
    // What runs beside another axis goes where that one leaves time.
    std::vector<Claim> claims = claims_for(weights, 0);
    for (size_t index = 0; Claim & claim : claims) {
      const uint32_t busy = axis.cost_beside * range_on(portions[index++].cuts, axis.beside).size();
      claim.seconds_anyway = claim.seconds_per_unit * busy / axis.grain;
    }
    for (size_t index = 0; const Range part : deal_axis(axis, claims)) {
      portions[index++].cuts.emplace(axis.name, part);
    }
  }
  return portions;
}

std::vector<Stage> split_tensors(const CostModel& costs, const MemoryModel& memory,
                                 std::span<const std::vector<size_t>> teams,
                                 std::span<const Space> limits) {
  for (const double blend : kBlends) {
    std::vector<Stage> seats;
    for (const std::vector<size_t>& team : teams) seats.push_back(seat(costs, team, limits, blend));
    std::vector<Stage> stages = split_layers(costs, memory, seats, limits);
    if (!stages.empty()) return stages;
  }
  return {};
}

}  // namespace shoal::planning
