#include "coordinator/planner/search.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <set>
#include <utility>

#include "coordinator/planner/expert_dealing.h"
#include "coordinator/planner/expert_split.h"
#include "coordinator/planner/layer_split.h"
#include "engine/base/numbers.h"

namespace shoal::planning {
namespace {

using Workers = std::vector<size_t>;

// Up to this many workers, every choice and order of them is tried.
constexpr size_t kMostWorkersToPermute = 4;

// Simpler plans are tried first, and one with more workers or with hosts must be this much quicker.
constexpr double kLeastGain = 1.005;

class Search {
 public:
  Search(const Problem& problem, bool stop_at_first)
      : problem_(problem),
        config_(problem.sums.config()),
        memory_(problem.sums, problem.capacity),
        stop_at_first_(stop_at_first),
        all_(problem.workers.size()) {
    std::iota(all_.begin(), all_.end(), 0);
    for (const size_t worker : all_) seconds_.push_back(seconds_as_a_stage(worker));
  }

  std::vector<Stage> run() && {
    if (problem_.split == Split::kLayers) {
      try_layers(all_);
    } else if (problem_.split == Split::kExperts) {
      for (size_t teams = 1; teams == 1 || 2 * teams <= all_.size(); ++teams)
        try_teams(all_, teams);
    } else {
      const std::vector<Workers> choices = choices_of_workers();
      for (const Workers& choice : choices) try_orders(choice);
      if (config_.moe.experts != 0 && !problem_.layers_only) {
        for (const Workers& choice : choices) try_team_counts(choice);
      }
    }
    return std::move(best_);
  }

 private:
  // For ranking: the default workload on an even part of the model, with a hop over its link.
  double seconds_as_a_stage(size_t worker) const {
    const Workload workload;
    const Link& link = problem_.workers[worker].link;
    const Stage whole{worker, 0, config_.layers()};
    const double alone = costs_of({worker}, 1).predict({&whole, 1}, workload).seconds;
    const double bytes = 1.0 * workload.prompt_tokens * config_.width * sizeof(float);
    return alone / static_cast<double>(all_.size()) +
           workload.answer_tokens * link.round_trip_seconds +
           (link.bytes_per_second > 0 ? bytes / link.bytes_per_second : 0);
  }

  CostModel costs_of(const Workers& used, size_t stages) const {
    return {problem_.sums, problem_.workers, used, problem_.capacity,
            static_cast<uint32_t>(stages)};
  }

  Workers quickest_first(Workers workers) const {
    std::ranges::stable_sort(workers, {}, [&](size_t worker) { return seconds_[worker]; });
    return workers;
  }

  // Smallest first. Of many workers: the quickest so many, and the quickest with the largest.
  std::vector<Workers> choices_of_workers() const {
    std::set<Workers> choices;
    if (all_.size() <= kMostWorkersToPermute) {
      for (unsigned mask = 1; mask < 1U << all_.size(); ++mask) {
        Workers choice = all_;
        std::erase_if(choice, [&](size_t worker) { return (mask >> worker & 1U) == 0; });
        choices.insert(choice);
      }
    } else {
      Workers order = quickest_first(all_);
      const auto add_beginnings = [&] {
        for (auto end = order.begin(); end != order.end();) {
          Workers choice(order.begin(), ++end);
          std::ranges::sort(choice);
          choices.insert(choice);
        }
      };
      add_beginnings();
      std::stable_sort(order.begin() + 1, order.end(), [&](size_t one, size_t other) {
        return problem_.workers[one].memory_bytes > problem_.workers[other].memory_bytes;
      });
      add_beginnings();
    }
    std::vector<Workers> by_size(choices.begin(), choices.end());
    std::ranges::stable_sort(by_size, {}, &Workers::size);
    return by_size;
  }

  void try_orders(Workers order) {
    try_layers(order);
    if (all_.size() <= kMostWorkersToPermute) {
      while (std::ranges::next_permutation(order).found) try_layers(order);
      return;
    }
    // The head is much of a token's reading, so it may pay to end with the quickest worker.
    const auto quickest = std::ranges::find(order, quickest_first(order).front());
    if (seconds_[*quickest] == seconds_[order.back()]) return;
    std::rotate(quickest, quickest + 1, order.end());
    try_layers(order);
  }

  void try_layers(const Workers& owners) {
    if (done() || owners.size() > config_.layers()) return;
    const CostModel costs = costs_of(owners, owners.size());
    consider(costs, split_layers(costs, memory_, owners, memory_limits(problem_.workers, owners)));
  }

  void try_team_counts(const Workers& choice) {
    const Workers ranked = quickest_first(choice);
    for (size_t teams = 1; teams < choice.size(); teams *= 2) {
      // Neighbours in the list, which may be near each other; or a quick worker for every team.
      try_teams(choice, teams);
      if (teams == 1 || ranked == choice) continue;
      Workers mixed;
      for (size_t team = 0; team < teams; ++team) {
        for (size_t rank = team; rank < ranked.size(); rank += teams) mixed.push_back(ranked[rank]);
      }
      try_teams(mixed, teams);
    }
  }

  // Cuts `order` into teams, the larger ones first. The owners in each are its quickest worker,
  // those nearly as quick, or all.
  void try_teams(const Workers& order, size_t count) {
    if (count > config_.layers() || ceil_div(order.size(), count) > config_.moe.experts) return;
    std::vector<Team> tried;
    for (const double slowness : {0.0, 2.0, std::numeric_limits<double>::infinity()}) {
      std::vector<Team> teams;
      auto next = order.begin();
      for (size_t left = count; left > 0; --left) {
        const size_t size = ceil_div(static_cast<size_t>(order.end() - next), left);
        Workers members(next, next + static_cast<ptrdiff_t>(size));
        next += static_cast<ptrdiff_t>(size);
        teams.push_back({members, owners_among(members, slowness, config_.layers() / count)});
      }
      if (teams != tried) try_experts(order, teams);
      tried = std::move(teams);
    }
  }

  Workers owners_among(Workers members, double slowness, size_t most) const {
    const Workers ranked = quickest_first(members);
    for (size_t rank = 1; rank < ranked.size(); ++rank) {
      if (rank >= most || seconds_[ranked[rank]] > slowness * seconds_[ranked[0]]) {
        std::erase(members, ranked[rank]);
      }
    }
    return members;
  }

  void try_experts(const Workers& used, std::span<const Team> teams) {
    if (done()) return;
    size_t stages = 0;
    for (const Team& team : teams) stages += team.owners.size();
    const CostModel costs = costs_of(used, stages);
    consider(costs, split_experts(costs, memory_, teams, memory_limits(problem_.workers, used)));
  }

  void consider(const CostModel& costs, std::vector<Stage> stages) {
    if (stages.empty()) return;
    std::vector<Stage> dealt = stages;
    for (Stage& stage : dealt) {
      if (stage.holdings.empty()) continue;
      const std::vector<Hand> hands = deal_experts(stage.holdings, problem_.popularity);
      for (size_t index = 0; index < hands.size(); ++index) {
        stage.holdings[index].load = hands[index].load;
      }
    }
    const double seconds = costs.predict(dealt, {}).seconds;
    if (best_.empty() || seconds * kLeastGain < best_seconds_) {
      best_ = std::move(stages);
      best_seconds_ = seconds;
    }
  }

  bool done() const { return stop_at_first_ && !best_.empty(); }

  const Problem& problem_;
  const ModelConfig& config_;
  MemoryModel memory_;
  bool stop_at_first_;
  Workers all_;
  std::vector<double> seconds_;  // by worker
  std::vector<Stage> best_;
  double best_seconds_ = 0;
};

}  // namespace

std::vector<Stage> find_quickest(const Problem& problem) { return Search(problem, false).run(); }

bool any_fits(const Problem& problem) { return !Search(problem, true).run().empty(); }

std::vector<size_t> workers_of(std::span<const Stage> stages) {
  std::set<size_t> workers;
  for (const Stage& stage : stages) {
    workers.insert(stage.owner);
    for (const Holding& holding : stage.holdings) workers.insert(holding.worker);
  }
  return {workers.begin(), workers.end()};
}

}  // namespace shoal::planning
