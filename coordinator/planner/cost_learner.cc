#include "coordinator/planner/cost_learner.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <ranges>
#include <utility>

#include "coordinator/planner/draft_forecast.h"
#include "coordinator/planner/search.h"

namespace shoal {
namespace {

// In seconds of work. The first stretches are short, since drafts are sized by what they teach.
constexpr double kShortestStretch = 0.25;
constexpr double kLongestStretch = 2;
constexpr double kSecondsRemembered = 60;
// A step that takes this many times as long as the median of its kind has met a stall.
constexpr double kStallRatio = 2;

bool makes_sense(const StepTiming& timing, size_t stages) {
  constexpr double kDay = 86400;
  const auto is_time = [](double seconds) { return seconds >= 0 && seconds < kDay; };
  return timing.stages.size() == stages && std::ranges::all_of(timing.stages, is_time) &&
         is_time(timing.guessing) && is_time(timing.latency) &&
         timing.new_guesses <= kMaxDraftTokens;
}

}  // namespace

CostLearner::CostLearner(const ModelLayout& layout, std::vector<WorkerDescription> workers,
                         const Plan& plan)
    : sums_(layout),
      stages_(plan.stages),
      capacity_(plan.pipeline.capacity),
      as_planned_(workers),
      workers_(std::move(workers)),
      costs_(sums_, workers_, planning::workers_of(stages_), capacity_, plan.pipeline.stages),
      lessons_(std::make_shared<Lessons>(0, workers_, plan.pipeline.costs,
                                         plan.pipeline.draft_costs, plan.prediction)) {
  std::map<size_t, size_t> team_of_worker;
  for (const Stage& stage : stages_) {
    const std::vector<size_t> members = planning::workers_of({&stage, 1});
    const auto known =
        std::ranges::find_if(members, [&](size_t each) { return team_of_worker.contains(each); });
    team_of_stage_.push_back(known == members.end() ? fits_.size() : team_of_worker[*known]);
    if (known == members.end()) fits_.emplace_back(workers_[stage.owner].corrections);
    for (const size_t member : members) team_of_worker[member] = team_of_stage_.back();
  }
}

void CostLearner::note_sent(uint64_t number, const Batch& batch) {
  if (batch.rows() == 0) return;
  in_flight_[number] = {planning::shape_of(batch),
                        planning::guessing_in(batch, sums_.config().vocabulary)};
  if (in_flight_.size() == 1) return;
  for (Sent& sent : in_flight_ | std::views::values) sent.shape.overlapped = true;
}

bool CostLearner::note_answer(uint64_t number, const StepTiming& timing) {
  const auto node = in_flight_.extract(number);
  if (node.empty() || !makes_sense(timing, stages_.size())) return false;
  Sent sent = node.mapped();
  sent.guessing.fresh = std::min<double>(timing.new_guesses, sent.guessing.guesses);
  if (timing.guessed_ahead) {
    // That guess took a pass of the guesser, but its logits were the stage's.
    planning::Guessing& guessing = sent.guessing;
    guessing.vocabulary *= guessing.fresh / (guessing.fresh + 1);
    guessing.guesses = ++guessing.fresh;
    ++sent.shape.outputs;
  }

  std::vector<double> parts = timing.stages;
  const double work = std::reduce(parts.begin(), parts.end(), timing.guessing);
  parts.insert(parts.end(), {timing.guessing, std::max(0.0, timing.latency - work)});
  const planning::StepShape& shape = sent.shape;
  const Kind kind{static_cast<uint32_t>(std::bit_width(static_cast<uint32_t>(shape.tokens))),
                  shape.is_prompt,
                  shape.overlapped,
                  timing.new_guesses != 0,
                  timing.guessed_ahead,
                  timing.passed_over};
  stretch_[kind].push_back({sent, std::move(parts), work});

  stretch_seconds_ += shape.overlapped ? std::ranges::max(timing.stages) : work;
  if (stretch_seconds_ < std::clamp(lessons_->seconds / 4, kShortestStretch, kLongestStretch)) {
    return false;
  }
  learn_from_stretch();
  return true;
}

CostLearner::Timed CostLearner::mean_of(std::span<const Timed> steps) {
  using planning::Guessing;
  using planning::StepShape;
  Timed mean = steps.front();
  for (double count = 0; const Timed& next : steps) {
    ++count;
    const auto take = [&](double& so_far, double value) { so_far += (value - so_far) / count; };
    for (const auto each :
         {&StepShape::tokens, &StepShape::sequences, &StepShape::outputs, &StepShape::depth}) {
      take(mean.step.shape.*each, next.step.shape.*each);
    }
    for (const auto each :
         {&Guessing::sequences, &Guessing::guesses, &Guessing::fresh, &Guessing::vocabulary}) {
      take(mean.step.guessing.*each, next.step.guessing.*each);
    }
    for (size_t part = 0; part < mean.seconds.size(); ++part) {
      take(mean.seconds[part], next.seconds[part]);
    }
  }
  return mean;
}

void CostLearner::learn_from_stretch() {
  const size_t count = stages_.size();
  std::vector<Observations> by_team(fits_.size());
  for (auto& [kind, steps] : std::exchange(stretch_, {})) {
    std::ranges::sort(steps, {}, &Timed::work);
    const double longest = kStallRatio * steps[(steps.size() - 1) / 2].work;
    std::erase_if(steps, [&](const Timed& each) { return each.work > longest; });
    Observations parts = observe(steps);
    for (const Part part : {kGuesser, kTravel})
      parts[count + part].beside = parts[count - 1].forecast;
    if (kind.overlapped && !kind.passed_over) level_teams(std::span(parts).first(count));
    // Among other steps, one's travel includes waiting for them.
    if (kind.overlapped) parts.resize(count + kTravel);
    if (kind.passed_over) parts.resize(count - 1);
    for (size_t part = 0; part < parts.size(); ++part) {
      by_team[team_of_part(part)].push_back(parts[part]);
    }
  }
  // A stall is no reason to forget.
  const double seconds = std::min(std::exchange(stretch_seconds_, 0), 2 * kLongestStretch);
  // The first steps meet cold caches, and are judged by the worst forecasts, so they fade sooner.
  const double memory = std::clamp(lessons_->seconds, kLongestStretch, kSecondsRemembered);
  for (size_t team = 0; team < fits_.size(); ++team) {
    fits_[team].learn(by_team[team], std::exp(-seconds / memory));
  }
  correct_workers();
  lessons_ = std::make_shared<Lessons>(
      lessons_->seconds + seconds, workers_, costs_.chunk_costs(stages_),
      planning::draft_costs(costs_, stages_), planning::predict_with_drafts(costs_, stages_, {}));
}

std::vector<double> CostLearner::forecast(const Sent& step) const {
  planning::StepTimes times = costs_.step_times(stages_, step.shape);
  times.stages.insert(
      times.stages.end(),
      {costs_.seconds_of_guesser(stages_.back(), step.shape, step.guessing), times.travel});
  return std::move(times.stages);
}

// By part. A factor is nudged on all workers at once, since no team's times depend on another's.
CostLearner::Observations CostLearner::observe(std::span<const Timed> steps) {
  constexpr double kNudge = 0.02;
  const Timed mean = mean_of(steps);
  Observations parts;
  for (const double seconds : forecast(mean.step)) {
    parts.push_back({.measured = mean.seconds[parts.size()],
                     .forecast = seconds,
                     .steps = static_cast<double>(steps.size())});
  }
  for (size_t kind = 0; kind < kCorrectionKinds.size(); ++kind) {
    const auto factor = kCorrectionKinds[kind].factor;
    for (WorkerDescription& worker : workers_) worker.corrections.*factor *= 1 + kNudge;
    const std::vector<double> nudged = forecast(mean.step);
    for (WorkerDescription& worker : workers_) worker.corrections.*factor /= 1 + kNudge;
    for (size_t part = 0; part < parts.size(); ++part) {
      const Corrections& now = fits_[team_of_part(part)].corrections();
      parts[part].slopes[kind] = (nudged[part] - parts[part].forecast) / (kNudge * now.*factor);
    }
  }
  return parts;
}

// With a step in each, a team's stages are forecast at the pace of their slowest. A quicker one
// ends sooner, but then only answers calls, so its own time would make the team seem too quick.
void CostLearner::level_teams(std::span<planning::CorrectionFit::Observation> stages) const {
  std::vector<size_t> slowest(fits_.size());
  std::vector<double> longest(fits_.size());
  for (size_t stage = stages.size(); stage-- > 0;) slowest[team_of_stage_[stage]] = stage;
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    const size_t team = team_of_stage_[stage];
    if (stages[stage].forecast > stages[slowest[team]].forecast) slowest[team] = stage;
    longest[team] = std::max(longest[team], stages[stage].measured);
  }
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    stages[stage] = stages[slowest[team_of_stage_[stage]]];
    stages[stage].measured = longest[team_of_stage_[stage]];
  }
}

// What was known of the differences within a team stays.
void CostLearner::correct_workers() {
  for (size_t index = 0; index < stages_.size(); ++index) {
    const planning::CorrectionFit& fit = fits_[team_of_stage_[index]];
    for (const size_t worker : planning::workers_of({&stages_[index], 1})) {
      for (const CorrectionKind& kind : kCorrectionKinds) {
        const double change = fit.corrections().*kind.factor / fit.start().*kind.factor;
        workers_[worker].corrections.*kind.factor =
            change * as_planned_[worker].corrections.*kind.factor;
      }
    }
  }
}

}  // namespace shoal
