// Corrects the cost model of a running plan from the times of its steps. It reads no clock.
#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "coordinator/planner/correction_fit.h"
#include "coordinator/planner/cost_model.h"
#include "engine/ops/batch.h"

namespace shoal {

// How long a step took, in seconds.
struct StepTiming {
  std::vector<double> stages;  // each one's, without the guesser's; none if the step failed
  double guessing = 0;
  uint32_t new_guesses = 0;    // the most that the guesser made for one sequence
  bool guessed_ahead = false;  // beside those, as in a GuesserWork
  bool passed_over = false;    // by the last stage, since it followed a wrong guess
  double latency = 0;          // since the latest step was sent
};

// What has been learned of a plan so far.
struct Lessons {
  double seconds = 0;                      // of the steps that it rests on
  std::vector<WorkerDescription> workers;  // the plan's, with their corrections
  ChunkCosts chunk_costs;
  DraftCosts draft_costs;
  Prediction prediction;  // for the default workload
};

// A stage's time does not show which of its workers took it. So stages that have a worker in common
// form a *team*, and all of a team's workers are corrected alike. The layout must outlive it. One
// thread at a time may call.
class CostLearner {
 public:
  // `workers` are those that the plan was made for.
  CostLearner(const ModelLayout& layout, std::vector<WorkerDescription> workers, const Plan& plan);

  void note_sent(uint64_t number, const Batch& batch);
  // Returns whether there are new lessons: after a fraction of a second's work at first, and later
  // after every two seconds'. Ignores a step that it does not await, and times that make no sense.
  bool note_answer(uint64_t number, const StepTiming& timing);

  // Never null. At first they are the plan's own figures.
  const std::shared_ptr<const Lessons>& lessons() const { return lessons_; }

 private:
  struct Sent {
    planning::StepShape shape;
    planning::Guessing guessing;
  };

  // Steps of one kind are so alike that their mean stands for them all.
  struct Kind {
    uint32_t size;
    bool is_prompt, overlapped, guesses, guessed_ahead, passed_over;

    auto operator<=>(const Kind&) const = default;
  };

  // The parts of a step that are timed: each stage, and then these.
  enum Part : uint8_t { kGuesser, kTravel, kPartsAfterStages };

  struct Timed {
    Sent step;
    std::vector<double> seconds;  // by part
    double work = 0;              // of all but its travel
  };

  using Observations = std::vector<planning::CorrectionFit::Observation>;

  size_t team_of_part(size_t part) const {
    return team_of_stage_[std::min(part, stages_.size() - 1)];
  }
  static Timed mean_of(std::span<const Timed> steps);
  void learn_from_stretch();
  std::vector<double> forecast(const Sent& step) const;
  Observations observe(std::span<const Timed> steps);
  void level_teams(std::span<planning::CorrectionFit::Observation> stages) const;
  void correct_workers();

  const planning::ModelSums sums_;
  const std::vector<Stage> stages_;
  const Capacity capacity_;
  const std::vector<WorkerDescription> as_planned_;
  std::vector<WorkerDescription> workers_;
  const planning::CostModel costs_;  // sees the corrections of `workers_` as they change
  std::vector<size_t> team_of_stage_;
  std::vector<planning::CorrectionFit> fits_;  // by team

  std::map<uint64_t, Sent> in_flight_;
  std::map<Kind, std::vector<Timed>> stretch_;  // the steps since the last lessons
  double stretch_seconds_ = 0;
  std::shared_ptr<const Lessons> lessons_;
};

}  // namespace shoal
