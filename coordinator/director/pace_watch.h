#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "coordinator/director/chooser.h"
#include "coordinator/planner/step_forecast.h"
#include "coordinator/scheduler/step.h"

namespace shoal::director {

// Compares the time that the workers of one epoch spend on its steps with the planner's forecast,
// to find those that have become slow. The layout must outlive it.
class PaceWatch {
 public:
  PaceWatch(const ModelLayout& layout, const Placement& placement,
            std::span<const Candidate> candidates);

  void note_step(const Step& step);

  // The worker has been busy this long since its last report, with the steps up to `last_step`.
  // Returns its slowdown if it is slow, and otherwise one; or nothing if it has done nothing.
  std::optional<double> note_work(const std::string& address, uint64_t last_step, double seconds);

  // Whether any of the workers has been slow in this epoch.
  bool has_seen_slowness() const { return has_seen_slowness_; }

 private:
  struct Forecast {
    uint64_t step = 0;
    double seconds = 0;
  };

  struct Watched {
    size_t place = 0;
    std::deque<Forecast> unreported;
    // Sums in which older reports count for less.
    double busy_seconds = 0;
    double forecast_seconds = 0;
    double overrun_seconds = 0;  // beyond what even a slow worker would have taken
    bool slow = false;

    double ratio() const { return forecast_seconds > 0 ? busy_seconds / forecast_seconds : 1; }
  };

  double usual_ratio_beside(const Watched& worker) const;

  StepForecast forecast_;
  std::map<std::string, Watched> workers_;
  bool has_seen_slowness_ = false;
};

}  // namespace shoal::director
