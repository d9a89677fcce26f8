// A workload takes the sum of the stages' times for one chunk and for the answer, plus the slowest
// stage's time for every further chunk. Under a bound on that slowest time, dynamic programming
// finds the least sum. Tightening the bound step by step visits every split that could be best.
#include "coordinator/planner/layer_split.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace shoal::planning {
namespace {

constexpr double kNoFit = std::numeric_limits<double>::infinity();

// One stage's figures, each indexed by layer.
struct Owner {
  const Stage& stage;
  std::vector<double> chunk_seconds_before;
  std::vector<double> summed_seconds_before;
  std::vector<uint32_t> least_first_to_end_at;  // by memory; no layer if even one is too much
};

Owner tabulate(const CostModel& costs, const MemoryModel& memory, const Stage& stage,
               std::span<const Space> limits) {
  const uint32_t layers = costs.sums().config().layers();
  const Workload workload;
  const Schedule steps = costs.schedule(workload);
  Owner owner{.stage = stage};
  uint32_t first = 0;
  for (uint32_t end = 0; end <= layers; ++end) {
    const double chunk = costs.seconds_without_hosts(stage, 0, end, steps.chunk);
    const double token = costs.seconds_without_hosts(stage, 0, end, steps.decode);
    owner.chunk_seconds_before.push_back(chunk);
    owner.summed_seconds_before.push_back(chunk + workload.answer_tokens * token);
    // The head needs other scratch than a middle stage, so the last range is sought afresh.
    if (end == layers) first = 0;
    while (first < end && !memory.holds(stage, first, end, limits)) ++first;
    owner.least_first_to_end_at.push_back(first);
  }
  return owner;
}

struct Division {
  std::vector<Stage> stages;  // empty if there is none
  double slowest_chunk_seconds = 0;
};

Division least_sum_below(std::span<const Owner> owners, uint32_t layers, double chunk_bound) {
  struct Best {
    double seconds = kNoFit;
    uint32_t first = 0;
  };
  // For the first so many owners over the first so many layers.
  std::vector<std::vector<Best>> best(owners.size() + 1, std::vector<Best>(layers + 1));
  best[0][0].seconds = 0;
  for (size_t index = 0; index < owners.size(); ++index) {
    const Owner& owner = owners[index];
    for (uint32_t end = 1; end <= layers; ++end) {
      for (uint32_t first = end; first-- > owner.least_first_to_end_at[end];) {
        if (owner.chunk_seconds_before[end] - owner.chunk_seconds_before[first] >= chunk_bound)
          break;
        const double seconds = best[index][first].seconds + owner.summed_seconds_before[end] -
                               owner.summed_seconds_before[first];
        if (seconds < best[index + 1][end].seconds) best[index + 1][end] = {seconds, first};
      }
    }
  }

  if (best.back().back().seconds == kNoFit) return {};
  Division division;
  division.stages.resize(owners.size());
  uint32_t end = layers;
  for (size_t index = owners.size(); index-- > 0;) {
    const Owner& owner = owners[index];
    const uint32_t first = best[index + 1][end].first;
    division.stages[index] = {owner.stage.owner, first, end, {}, {}, owner.stage.partners};
    division.slowest_chunk_seconds =
        std::max(division.slowest_chunk_seconds,
                 owner.chunk_seconds_before[end] - owner.chunk_seconds_before[first]);
    end = first;
  }
  return division;
}

}  // namespace

std::vector<Stage> split_layers(const CostModel& costs, const MemoryModel& memory,
                                std::span<const Stage> stages, std::span<const Space> limits) {
  std::vector<Owner> tables;
  for (const Stage& stage : stages) tables.push_back(tabulate(costs, memory, stage, limits));

  std::vector<Stage> best;
  double best_seconds = kNoFit;
  for (double bound = kNoFit;;) {
    Division division = least_sum_below(tables, costs.sums().config().layers(), bound);
    if (division.stages.empty()) return best;
    const double seconds = costs.predict(division.stages, {}).seconds;
    if (seconds < best_seconds) {
      best = std::move(division.stages);
      best_seconds = seconds;
    }
    // Splits that are alike but for rounding need no turn each.
    constexpr double kTightening = 1 - 1e-6;
    bound = kTightening * division.slowest_chunk_seconds;
  }
}

}  // namespace shoal::planning
