#include "coordinator/director/pace_watch.h"

#include <algorithm>
#include <cmath>

namespace shoal::director {
namespace {

// A worker is slow once it has overrun this many times its forecast by so many seconds in all.
constexpr double kSlowRatio = 4;
constexpr double kSlowSeconds = 5;
// A single stall, however long, is no slowness.
constexpr double kMostSecondsFromOneReport = 2;
// With no peer to show how far off the forecast is, this much is put down to it.
constexpr double kForecastError = 2;
constexpr double kWeightOfEarlierReports = 0.75;
// Steps that never reach an expert host are never reported by it.
constexpr size_t kMostUnreportedSteps = 1 << 14;

}  // namespace

PaceWatch::PaceWatch(const ModelLayout& layout, const Placement& placement,
                     std::span<const Candidate> candidates)
    : forecast_(layout, placement.workers_as_in(describe_as_usual(candidates)), placement.plan) {
  for (const Candidate& candidate : candidates) {
    const std::string& address = candidate.profile.own.name;
    const std::optional<size_t> place = placement.place_of(address);
    const bool slow = candidate.slowdown > 1;
    if (!place) continue;
    workers_[address] = {.place = *place, .overrun_seconds = slow ? kSlowSeconds : 0, .slow = slow};
    has_seen_slowness_ |= slow;
  }
}

void PaceWatch::note_step(const Step& step) {
  const std::vector<double> seconds = forecast_.of(step.batch);
  for (auto& [address, worker] : workers_) {
    if (worker.unreported.size() == kMostUnreportedSteps) worker.unreported.pop_front();
    worker.unreported.push_back({step.number, seconds[worker.place]});
  }
}

std::optional<double> PaceWatch::note_work(const std::string& address, uint64_t last_step,
                                           double seconds) {
  const auto found = workers_.find(address);
  if (found == workers_.end()) return std::nullopt;
  Watched& worker = found->second;
  double forecast = 0;
  for (auto& steps = worker.unreported; !steps.empty() && steps.front().step <= last_step;
       steps.pop_front()) {
    forecast += steps.front().seconds;
  }
  if (forecast == 0 || !std::isfinite(seconds)) return std::nullopt;
  worker.busy_seconds = kWeightOfEarlierReports * worker.busy_seconds + seconds;
  worker.forecast_seconds = kWeightOfEarlierReports * worker.forecast_seconds + forecast;

  const double usual = usual_ratio_beside(worker);
  const double overrun =
      std::min(seconds - kSlowRatio * usual * forecast, kMostSecondsFromOneReport);
  worker.overrun_seconds = std::clamp(worker.overrun_seconds + overrun, 0.0, kSlowSeconds);
  if (worker.overrun_seconds == kSlowSeconds) has_seen_slowness_ = worker.slow = true;
  if (worker.overrun_seconds == 0) worker.slow = false;
  return worker.slow ? std::max(kSlowRatio, worker.ratio() / usual) : 1;
}

// A forecast that is too short for every worker is the planner's error, and no fault of theirs.
double PaceWatch::usual_ratio_beside(const Watched& worker) const {
  std::optional<double> least;
  for (const auto& [address, other] : workers_) {
    if (&other != &worker && !other.slow) least = std::min(least.value_or(INFINITY), other.ratio());
  }
  return std::max(1.0, least.value_or(kForecastError));
}

}  // namespace shoal::director
