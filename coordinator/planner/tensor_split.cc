#include "coordinator/planner/tensor_split.h"

#include <algorithm>
#include <cmath>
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

// Gives each portion in turn its part of `whole`, which is cut into `units` even ones.
void deal(Range whole, uint32_t units, std::span<const Claim> claims, std::span<Portion> portions,
          Range Portion::* range) {
  uint64_t dealt = 0;
  const auto cut = [&] {
    return whole.first + static_cast<uint32_t>(dealt * whole.size() / std::max(units, 1U));
  };
  for (size_t index = 0; const uint32_t given : apportion(claims, units)) {
    Range& part = portions[index++].*range;
    part.first = cut();
    dealt += given;
    part.end = cut();
  }
}

// Whole KV heads, or, if those are too few, each of them to several partners.
void deal_heads(const AttentionConfig& attention, uint32_t grain, std::span<const Claim> claims,
                std::span<Portion> portions) {
  const uint32_t group = attention.heads / attention.kv_heads;
  if (claims.size() <= attention.kv_heads || group % grain != 0) {
    return deal({0, attention.heads}, attention.heads / std::lcm(group, grain), claims, portions,
                &Portion::heads);
  }
  for (uint32_t head = 0; head < attention.kv_heads; ++head) {
    const size_t first = head * claims.size() / attention.kv_heads;
    const size_t count = (head + 1) * claims.size() / attention.kv_heads - first;
    deal({head * group, (head + 1) * group}, group / grain, claims.subspan(first, count),
         portions.subspan(first, count), &Portion::heads);
  }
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
  const Portion whole = whole_portion(layout.config);
  const Grains grains = grains_of(layout);
  std::vector<Portion> portions(weights.size(),
                                Portion{.others = static_cast<uint32_t>(weights.size() - 1)});
  deal(whole.tokens, std::min(kTokenUnits, whole.tokens.end), claims_for(weights, 1), portions,
       &Portion::tokens);

  std::vector<Claim> claims = claims_for(weights, 0);
  deal_heads(layout.config.attention, grains.heads, claims, portions);
  deal(whole.key_heads, whole.key_heads.end / grains.key_heads, claims, portions,
       &Portion::key_heads);
  deal(whole.expert, whole.expert.end / grains.expert, claims, portions, &Portion::expert);
  // The shared expert runs beside the routed ones, so it goes where they leave time.
  for (size_t index = 0; Claim & claim : claims) {
    const uint32_t routed = layout.config.moe.experts_used * portions[index++].expert.size();
    claim.seconds_anyway = claim.seconds_per_unit * routed / grains.ffn;
  }
  deal(whole.ffn, whole.ffn.end / grains.ffn, claims, portions, &Portion::ffn);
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
