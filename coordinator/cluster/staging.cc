#include "coordinator/cluster/staging.h"

#include <utility>

namespace shoal::cluster {

Staging::Staging(const Transfer::Context& context, const director::Attempt& next,
                 const Placement& present, const Sessions& sessions)
    : epoch_(next.epoch) {
  const Placement& placement = *next.placement;
  // A worker loads afresh, and so needs a delivery, if either its share or the capacity changes.
  const bool same_capacity = placement.plan.pipeline.capacity == present.plan.pipeline.capacity;
  for (const std::string& address : placement.addresses()) {
    if (same_capacity && placement.share_of(address) == present.share_of(address)) continue;
    transfers_.try_emplace(address, context, sessions.at(address), placement.plan,
                           placement.place_of(address).value(), Transfer::Purpose::kStaging,
                           [this, address](Transfer::Outcome outcome) {
                             if (!setback_) setback_ = std::move(outcome.setback);
                             transfers_.erase(address);
                           });
  }
}

}  // namespace shoal::cluster
