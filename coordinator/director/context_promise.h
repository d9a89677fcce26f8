#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "coordinator/director/chooser.h"

namespace shoal::director {

// The context that requests may count on. It outlasts the loss of a worker, so that an answer which
// a smaller plan cannot hold waits or fails, and never seems to have reached its end.
class ContextPromise {
 public:
  // Zero until a plan has run.
  uint32_t tokens() const { return tokens_; }

  // The promise shrinks only with a plan that lacks nothing, as when a worker has come back with a
  // little less memory.
  void note_plan(const Proposal& proposal) {
    const Placement& placement = *proposal.placement;
    const auto was_offered = [&](const std::string& address) {
      return std::ranges::count(placement.workers, address, &WorkerDescription::name) != 0;
    };
    const bool nobody_is_missing =
        placement.workers.size() >= offered_ || std::ranges::all_of(used_, was_offered);
    const bool lacks_nothing = proposal.as_asked && !proposal.limited && nobody_is_missing;
    if (placement.context() <= tokens_ && !lacks_nothing) return;
    tokens_ = placement.context();
    used_ = placement.addresses();
    offered_ = placement.workers.size();
  }

 private:
  uint32_t tokens_ = 0;
  // The workers of the plan that set it.
  std::vector<std::string> used_;
  size_t offered_ = 0;
};

}  // namespace shoal::director
