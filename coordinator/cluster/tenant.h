#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "coordinator/cluster/commons.h"
#include "coordinator/cluster/fleet.h"
#include "coordinator/cluster/masker.h"
#include "coordinator/scheduler/scheduler.h"

namespace shoal::cluster {

// One model of a coordinator. It joins the scheduler, which knows the requests, to the fleet, which
// knows the workers. What it has beyond a Cluster's methods is for the loop's thread.
class Tenant final : public Cluster {
 public:
  // The first two must outlive it. Throws an Error for a bad model.
  Tenant(Commons& commons, const gguf::File& file, ModelOptions options);

  RequestId submit(GenerationRequest request, Listener listener) override;
  void cancel(RequestId id) override;
  VisitId visit(OnEntry on_entry, std::optional<Clock::duration> keep_for) override;
  void leave(VisitId id) override;
  void load() override;
  void unload() override;
  ClusterStatus status() const override;
  bool wait_until_ready(std::chrono::milliseconds timeout) const override;
  std::shared_ptr<const Placement> placement() const override;
  std::vector<WorkerDescription> corrected_workers() const override;

  // Call these two after every event, and by the time that the first returns.
  Clock::time_point update();
  void publish();
  void shut_down();

 private:
  // What other threads may see.
  struct Published {
    ClusterStatus status;
    std::shared_ptr<const Placement> placement;
    std::shared_ptr<const Lessons> lessons;
    bool failed = false;
  };

  void call_workers();
  void begin_visit(VisitId id, OnEntry on_entry, std::optional<Clock::duration> keep_for);
  void enter(RequestId id, GenerationRequest request, const Listener& listener);
  Clock::time_point send_steps();
  void accept(uint64_t epoch, const v1::StepResult& result);
  void deliver_events();

  Commons& commons_;
  const gguf::File& file_;
  const ModelOptions options_;
  const ModelLayout layout_;
  const size_t index_;  // in the residency
  std::atomic<RequestId> last_request_ = 0;

  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  Published published_;

  // The loop's own.
  Scheduler scheduler_;
  std::map<RequestId, Listener> listeners_;
  std::optional<Fleet> fleet_;  // from when the model is first wanted
  Masker masker_;
  Clock::time_point usage_due_ = Clock::time_point::max();
};

}  // namespace shoal::cluster
