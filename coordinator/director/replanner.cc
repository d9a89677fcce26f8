#include "coordinator/director/replanner.h"

#include <algorithm>
#include <utility>

namespace shoal::director {

void Replanner::note_trouble(Time now) {
  news_ = true;
  last_trouble_ = now;
}

void Replanner::pause() {
  news_ = false;
  retries_ = true;
  put_off_context_ = 0;
}

Time Replanner::due(const Demand& demand) const {
  if (news_ || demand.longest_sequence < put_off_context_) return Time::min();
  return retries_ ? retry_time(demand) : kNever;
}

// The last try comes just before requests would fail.
Time Replanner::retry_time(const Demand& demand) const {
  const Time usual = last_trouble_ + faults_.retry_after();
  return last_trouble_ < demand.deadline ? std::min(usual, demand.deadline) : usual;
}

// Users free disks and memory without telling anyone. So while the workers' limits leave requests
// waiting, those are forgotten once in each backoff, and learnt again from refusals.
Choice Replanner::choose(Time now, const Demand& demand, Crew& crew) {
  const auto choose_with = [&](bool limits) {
    return chooser_.choose(crew.candidates(limits), demand.longest_sequence, demand.may_shrink);
  };
  Choice choice = choose_with(/*limits=*/true);
  news_ = false;
  retries_ = choice.context() <= demand.longest_sequence && crew.any(&Member::has_limits);
  if (retries_ && now >= retry_time(demand)) {
    last_trouble_ = now;
    if (!demand.awaits_room) {
      if (Choice bolder = choose_with(/*limits=*/false); bolder.context() > choice.context()) {
        crew.forget_limits();
        choice = std::move(bolder);
      }
    }
  }
  put_off_context_ = choice.put_off_context;
  return choice;
}

}  // namespace shoal::director
