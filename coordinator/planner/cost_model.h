// How long a plan's steps take, on its devices and its links.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "coordinator/planner/device_times.h"
#include "coordinator/planner/plan.h"

namespace shoal::planning {

// How the scheduler will cut a workload into steps.
struct Schedule {
  StepShape chunk;
  double chunks = 1;
  StepShape decode;
  double decode_groups = 1;  // steps in flight
  double answer_tokens = 0;

  // Over the whole workload, of something that takes `seconds(step)`.
  double total(const auto& seconds) const {
    return chunks * seconds(chunk) + answer_tokens * seconds(decode);
  }
};

// The scheduler tapers a prompt's chunks where that pays. Searches take them to be even, since only
// the slowest stage and the sum of all matter then.
enum class Chunks : uint8_t { kEven, kTapered };

// What the last stage's guesser does after a step.
struct Guessing {
  double sequences = 0;
  double guesses = 0;     // for each of them, with those that stand from earlier steps
  double fresh = 0;       // without those
  double vocabulary = 1;  // the part of it that they come from
};

// The most that a step can ask for, which is when no earlier guess stands.
Guessing guessing_in(const Batch& batch, uint32_t vocabulary);

struct StepTimes {
  std::vector<double> stages;  // with their waits for each other, and without any guesser
  double travel = 0;           // on the links
  double latency = 0;          // from the coordinator, through every stage, and back
  double period = 0;           // between steps that follow each other as closely as they can
  double before_last = 0;      // the same, were the last stage to take no time
  double last = 0;
};

// For one choice of workers and a number of stages. What it is given must outlive it.
class CostModel {
 public:
  CostModel(const ModelSums& sums, std::span<const WorkerDescription> workers,
            std::span<const size_t> used, const Capacity& capacity, uint32_t stages);

  const ModelSums& sums() const { return sums_; }
  const Pipeline& pipeline() const { return pipeline_; }
  const Capacity& capacity() const { return pipeline_.capacity; }
  // The first has no taper.
  ChunkCosts chunk_costs() const;
  ChunkCosts chunk_costs(std::span<const Stage> stages) const;

  Schedule schedule(const Workload& workload) const;
  // As if there were no guesser, which is quicker to work out.
  Prediction predict(std::span<const Stage> stages, const Workload& workload,
                     Chunks chunks = Chunks::kEven) const;
  StepTimes step_times(std::span<const Stage> stages, StepShape step) const;
  double seconds_of_guesser(const Stage& last, const StepShape& step,
                            const Guessing& guessing) const;
  // For passes of this shape, with a row for each sequence.
  GuesserSeconds guesser_seconds(const Stage& last, const StepShape& pass) const;
  uint32_t least_overlapped_tokens(const Stage& stage) const;
  // What each worker computes of a step, by its index.
  std::vector<double> busy_seconds(std::span<const Stage> stages, const StepShape& step) const;

  // The terms of a prediction, for searches. Each is a sum over layers.

  // For a worker that holds all of these layers' experts, and the head if the last is among them.
  double seconds_alone(size_t worker, uint32_t first_layer, uint32_t end_layer,
                       const StepShape& step) const;
  // The same for the stage's owner, or its partners together.
  double seconds_without_hosts(const Stage& stage, uint32_t first_layer, uint32_t end_layer,
                               const StepShape& step) const;
  // What a holder adds to the wait for a stage's experts: regardless of how many it holds, for what
  // runs beside them or for the link, and for those that it holds.
  double seconds_beside_experts(const Stage& stage, const Holding& holding,
                                const StepShape& step) const;
  double seconds_of_experts(const Stage& stage, const Holding& holding,
                            const StepShape& step) const;

 private:
  double seconds_tapered(std::span<const Stage> stages, const StepTimes& chunk, double chunks,
                         double work, uint32_t depth) const;
  double seconds_of_cuts(const Stage& stage, const StepShape& step) const;
  double seconds_following(const Stage& last, const StepShape& step) const;
  void add_hindrance(std::span<const Stage> stages, const StepShape& step,
                     std::span<double> stage_seconds) const;
  double seconds_unshared(size_t worker, uint32_t first_layer, uint32_t end_layer,
                          const StepShape& step) const;
  double seconds_waiting_for_experts(const Stage& stage, const StepShape& step) const;
  double seconds_of_partners(const Stage& stage, Range layers, const StepShape& step,
                             bool in_halves) const;
  double arithmetic_of_partners(const Stage& stage, Range layers, const StepShape& step) const;
  double chance_of_call(const Holding& holding) const;
  LayerSums as_run(const ModelSums& sums, Range layers, const StepShape& step) const {
    return sums.as_run(layers, pipeline_.capacity.mtp, step.is_prompt);
  }
  double hosted_fraction(const Stage& stage) const {
    return stage.hosted_fraction(sums_.routed_layers(stage.first_layer, stage.end_layer));
  }
  DeviceTimes device_of(size_t worker, bool overlapped) const {
    return device_of(worker, overlapped, sums_);
  }
  DeviceTimes device_of(size_t worker, bool overlapped, const ModelSums& sums) const {
    return {sums, workers_[worker], pipeline_.capacity, overlapped && shares_machine_[worker]};
  }

  const ModelSums& sums_;
  const ModelConfig& config_;
  std::span<const WorkerDescription> workers_;
  std::vector<size_t> used_;
  std::vector<bool> shares_machine_;  // with another that is used
  Pipeline pipeline_;
};

}  // namespace shoal::planning
