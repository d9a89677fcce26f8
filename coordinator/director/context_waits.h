#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "coordinator/director/patience.h"

namespace shoal::director {

// How long requests may wait for more context. Each loss has a wait of its own: one worker may have
// been away for an hour, and a request that needs only a second must still last through its reboot.
// So there is a wait for each size of context that the cluster has had and now lacks. The options
// must outlive it.
class ContextWaits {
 public:
  explicit ContextWaits(const FaultOptions& faults) : faults_(faults) {}

  // The cluster had this much context until now.
  void lose(Time now, uint32_t context);
  // A plan runs with `context`. Ends the waits that are met or moot, and begins any that is due.
  void settle(Time now, uint32_t context, uint32_t promised, uint32_t longest_sequence);
  void extend(Duration time);

  // For a sequence that has outgrown the plan, after `settle`.
  Patience& wait_of(uint32_t length);
  // For any; kNever if nothing that it needs is lacking.
  Time deadline_of(uint32_t length) const;
  // The most context that is still waited for, and until when; or zero and kNever.
  std::pair<uint32_t, Time> most_awaited(Time now) const;

 private:
  const FaultOptions& faults_;
  std::map<uint32_t, Patience> waits_;  // by context
};

}  // namespace shoal::director
