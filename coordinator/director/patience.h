#pragma once

#include <utility>

#include "coordinator/director/fault_options.h"
#include "coordinator/director/moments.h"

namespace shoal::director {

// How long requests may still wait for something that the cluster lacks.
class Patience {
 public:
  explicit Patience(const FaultOptions& faults)
      : timeout_(faults.recovery_timeout), trial_(faults.backoff) {}

  // Does nothing if the wait has begun already.
  void begin(Time now) {
    if (deadline_ == kNever) deadline_ = now < trial_end_ ? now : now + timeout_;
  }

  void end(Time now) {
    deadline_ = kNever;
    if (std::exchange(last_try_, false)) trial_end_ = now + trial_;
  }

  void extend(Duration time) {
    if (deadline_ != kNever) deadline_ += time;
  }

  // The wait is up, so a worker has been let off its probation. If it ends the wait and soon fails
  // again, that is no new wait, or a worker that flaps could hold requests for ever.
  void note_last_try() { last_try_ = true; }

  // kNever while nothing is lacking.
  Time deadline() const { return deadline_; }
  // Whether it is as if new.
  bool is_blank(Time now) const { return deadline_ == kNever && now >= trial_end_; }

 private:
  Duration timeout_;
  Duration trial_;
  Time deadline_ = kNever;
  bool last_try_ = false;
  Time trial_end_ = Time::min();
};

}  // namespace shoal::director
