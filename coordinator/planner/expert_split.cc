#include "coordinator/planner/expert_split.h"

#include <algorithm>
#include <numeric>

#include "coordinator/planner/apportion.h"

namespace shoal::planning {
namespace {

uint32_t whole_units(double bytes, double bytes_per_unit) {
  return static_cast<uint32_t>(std::clamp<double>(bytes / bytes_per_unit, 0, UINT32_MAX));
}

class ExpertSplitter {
 public:
  ExpertSplitter(const CostModel& costs, const MemoryModel& memory, std::span<const Space> limits)
      : costs_(costs),
        memory_(memory),
        limits_(limits),
        layers_(costs.sums().config().layers()),
        experts_(costs.sums().config().moe.experts),
        steps_(costs.schedule({})) {}

  std::vector<Stage> split(std::span<const Team> teams) {
    first_owner_ = teams.front().owners.front();
    last_owner_ = teams.back().owners.back();
    std::vector<Claim> claims;
    for (const Team& team : teams) claims.push_back(claim_on_layers(team));
    const std::vector<uint32_t> layers = apportion(claims, layers_);

    std::vector<Stage> stages;
    for (size_t index = 0; index < teams.size(); ++index) {
      const Team& team = teams[index];
      const size_t first_stage = stages.size();
      add_stages(team, layers[index], stages);
      if (!share_experts(team, std::span(stages).subspan(first_stage))) return {};
    }
    return stages;
  }

 private:
  // Ranges are not known yet, so layers are apportioned as if all were the mean one.
  double seconds_per_layer(size_t worker) const {
    return costs_.seconds_alone(worker, 0, layers_, steps_.chunk) / layers_;
  }
  // How many layers these workers have room for, if all the layers together take `of_model`.
  uint32_t layers_within(std::span<const size_t> workers, const Space& of_model) const {
    uint32_t layers = UINT32_MAX;
    for (const auto kind : {&Space::memory, &Space::disk}) {
      double bytes = 0;
      for (const size_t worker : workers) {
        const Space beside = memory_.beside_layers(worker == first_owner_, worker == last_owner_);
        bytes += static_cast<double>(limits_[worker].*kind) - static_cast<double>(beside.*kind);
      }
      layers = std::min(layers, whole_units(bytes, static_cast<double>(of_model.*kind) / layers_));
    }
    return layers;
  }

  Claim claim_on_layers(const Team& team) const {
    double layers_per_second = 0;
    for (const size_t member : team.members) layers_per_second += 1 / seconds_per_layer(member);
    const Space of_model = memory_.of_layers(0, layers_) + memory_.of_expert(0, layers_) * experts_;
    const auto owners = static_cast<uint32_t>(team.owners.size());
    return {.seconds_per_unit = 1 / layers_per_second,
            .least = owners,
            .most = std::max(layers_within(team.members, of_model), owners)};
  }

  void add_stages(const Team& team, uint32_t team_layers, std::vector<Stage>& stages) const {
    std::vector<Claim> claims;
    for (const size_t owner : team.owners) {
      claims.push_back({.seconds_per_unit = seconds_per_layer(owner),
                        .most = layers_within({&owner, 1}, memory_.of_layers(0, layers_))});
    }
    const std::vector<uint32_t> layers = apportion(claims, team_layers);
    for (size_t index = 0; index < layers.size(); ++index) {
      const uint32_t first = stages.empty() ? 0 : stages.back().end_layer;
      stages.push_back({team.owners[index], first, first + layers[index]});
    }
  }

  // Returns whether they fit.
  bool share_experts(const Team& team, std::span<Stage> stages) const {
    const Space expert = memory_.of_expert(stages.front().first_layer, stages.back().end_layer);
    // A team whose layers have no routed experts has no use for hosts.
    if (expert.memory == 0) return false;
    std::vector<uint32_t> room(limits_.size());  // for so many experts of each of the team's layers
    for (const size_t member : team.members) {
      const auto own = std::ranges::find(stages, member, &Stage::owner);
      const Space taken = own == stages.end()
                              ? memory_.without_experts(0, 0)
                              : memory_.without_experts(own->first_layer, own->end_layer);
      if (!(taken + expert).fits_in(limits_[member])) return false;
      const Space left = limits_[member] - taken;
      room[member] =
          std::min<uint64_t>({experts_, left.memory / expert.memory, left.disk / expert.disk});
    }
    if (std::accumulate(room.begin(), room.end(), 0U) < experts_) return false;
    if (team.members.size() == 1) return true;
    for (Stage& stage : stages) {
      if (costs_.sums().routed_layers(stage.first_layer, stage.end_layer) == 0) continue;
      add_holdings(team, room, stage);
    }
    return true;
  }

  void add_holdings(const Team& team, std::span<const uint32_t> room, Stage& stage) const {
    // An even division to begin with gives the traffic on the links.
    const double even_load = 1.0 / static_cast<double>(team.members.size());
    stage.holdings = {{.worker = stage.owner, .load = even_load}};
    for (const size_t member : team.members) {
      if (member != stage.owner) stage.holdings.push_back({.worker = member, .load = even_load});
    }

    std::vector<Claim> claims;
    double experts_per_second = 0;
    for (const Holding& holding : stage.holdings) {
      const Holding one{holding.worker, 1, 1.0 / experts_};
      claims.push_back({.seconds_anyway = steps_.total([&](const StepShape& step) {
                          return costs_.seconds_beside_experts(stage, holding, step);
                        }),
                        .seconds_per_unit = steps_.total([&](const StepShape& step) {
                          return costs_.seconds_of_experts(stage, one, step);
                        })});
      experts_per_second += 1 / claims.back().seconds_per_unit;
    }
    // However far away a host is, it gets half of what its speed alone would earn it, since less
    // would save few round trips.
    for (Claim& claim : claims) {
      claim.least =
          std::max(1U, whole_units(experts_ / claim.seconds_per_unit / 2, experts_per_second));
    }
    const std::vector<uint32_t> ideal = apportion(claims, experts_);
    bool fits = true;
    for (size_t index = 0; index < claims.size(); ++index) {
      claims[index].most = room[stage.holdings[index].worker];
      fits = fits && ideal[index] <= claims[index].most;
    }
    const std::vector<uint32_t> held = fits ? ideal : apportion(claims, experts_);
    for (size_t index = 0; index < claims.size(); ++index) {
      stage.holdings[index].experts = held[index];
      stage.holdings[index].load = static_cast<double>(ideal[index]) / experts_;
    }
  }

  const CostModel& costs_;
  const MemoryModel& memory_;
  std::span<const Space> limits_;
  uint32_t layers_;
  uint32_t experts_;
  Schedule steps_;
  size_t first_owner_ = 0;
  size_t last_owner_ = 0;
};

}  // namespace

std::vector<Stage> split_experts(const CostModel& costs, const MemoryModel& memory,
                                 std::span<const Team> teams, std::span<const Space> limits) {
  return ExpertSplitter(costs, memory, limits).split(teams);
}

}  // namespace shoal::planning
