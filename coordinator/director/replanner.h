#pragma once

#include <cstdint>

#include "coordinator/director/chooser.h"
#include "coordinator/director/crew.h"

namespace shoal::director {

// Planning takes far longer than a step, so it is done only when its result may have changed. This
// knows when that is. The chooser and the options must outlive it.
class Replanner {
 public:
  // What the open requests ask of a plan.
  struct Demand {
    uint32_t longest_sequence = 0;
    Time deadline = kNever;    // when those that wait will fail
    bool may_shrink = false;   // as for `Chooser::choose`
    bool awaits_room = false;  // other models are leaving because of the workers' limits
  };

  Replanner(const Chooser& chooser, const FaultOptions& faults, Time now)
      : chooser_(chooser), faults_(faults), last_trouble_(now) {}

  // A worker or a request has changed in a way that bears on the plan.
  void note_news() { news_ = true; }
  // The same, for a fault or a refusal.
  void note_trouble(Time now);
  // Planning again at once would only meet the last trouble again.
  void pause();
  // A plan with this much context is wanted, once no open request is too long for it.
  void put_off(uint32_t context) { put_off_context_ = context; }

  bool has_news() const { return news_; }
  // When to plan next; the past for at once.
  Time due(const Demand& demand) const;
  // It may make the crew forget its limits.
  Choice choose(Time now, const Demand& demand, Crew& crew);

 private:
  Time retry_time(const Demand& demand) const;

  const Chooser& chooser_;
  const FaultOptions& faults_;
  bool news_ = true;
  bool retries_ = false;  // whether time alone may bring a better plan
  Time last_trouble_;     // or the last try to get over it
  uint32_t put_off_context_ = 0;
};

}  // namespace shoal::director
