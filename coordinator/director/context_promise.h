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

  // Of the plan that it rests on.
  const std::vector<std::string>& workers() const { return workers_; }

  // The promise shrinks only with a plan that lacks nothing: each worker is back, though with less
  // room, or as many others give nearly as much.
  void note_plan(const Proposal& proposal) {
    constexpr double kNearlyAsMuch = 0.9;
    const Placement& placement = *proposal.placement;
    const bool all_are_back = std::ranges::all_of(workers_, [&](const std::string& address) {
      return std::ranges::count(placement.workers, address, &WorkerDescription::name) != 0;
    });
    const bool replaced = placement.addresses().size() >= workers_.size() &&
                          placement.context() >= kNearlyAsMuch * tokens_;
    const bool lacks_nothing = proposal.as_asked && !proposal.limited && (all_are_back || replaced);
    if (placement.context() <= tokens_ && !lacks_nothing) return;
    tokens_ = placement.context();
    workers_ = placement.addresses();
  }

 private:
  uint32_t tokens_ = 0;
  std::vector<std::string> workers_;
};

}  // namespace shoal::director
