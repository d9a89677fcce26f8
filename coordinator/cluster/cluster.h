#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/cluster/status.h"
#include "coordinator/director/placement.h"
#include "coordinator/director/stay.h"
#include "coordinator/scheduler/generation.h"

namespace shoal {

// One model on the workers, as those who ask it see it. A Coordinator owns it. Any thread may call.
// A request that comes while no plan runs waits for one.
class Cluster : public Generator {
 public:
  // Called on the coordinator's thread, at most once. It must not block. With a `refusal` the model
  // could not be loaded, and the visit is over.
  using OnEntry = std::function<void(const std::string& refusal)>;

  // A model that is not pinned must be visited before it is given requests. This loads it if need
  // be, and keeps it loaded from `on_entry` until `leave`. With `keep_for`, it then stays so long,
  // whatever its rules say of idle time.
  virtual VisitId visit(OnEntry on_entry,
                        std::optional<std::chrono::steady_clock::duration> keep_for) = 0;
  virtual void leave(VisitId id) = 0;
  // As a visit that ends once it is let in.
  virtual void load() = 0;
  // Once its visits have ended. It does nothing to a pinned model.
  virtual void unload() = 0;

  virtual ClusterStatus status() const = 0;

  // Whether it is ready, after waiting at most `timeout`. Throws the cause as an Error if it could
  // not be loaded, as when it does not fit. That cannot happen once it has been ready.
  virtual bool wait_until_ready(std::chrono::milliseconds timeout) const = 0;

  // The latest that was ready to serve; null until there is one.
  virtual std::shared_ptr<const Placement> placement() const = 0;
  // Its workers, with the corrections that its steps have taught so far.
  virtual std::vector<WorkerDescription> corrected_workers() const = 0;
};

}  // namespace shoal
