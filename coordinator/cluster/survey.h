#pragma once

#include <list>
#include <memory>
#include <vector>

#include "coordinator/cluster/remote_worker.h"
#include "coordinator/director/placement.h"
#include "proto/transport/link_probe.h"

namespace shoal::cluster {

// Measures workers and their links, so that no measurement disturbs another: devices one at a time
// on each machine, then links one at a time. It dismisses a worker that cannot be measured. What it
// has found in one model's session holds for another's, for as long as that session lasts. Only the
// loop's thread may call.
class Survey {
 public:
  // Starts what it can. Call after every event until all are surveyed, and by the time
  // that it returns.
  Clock::time_point update(const RemoteWorkers& workers);

  // The part of `update` that needs no quiet: tries the links that have failed before.
  Clock::time_point check_doubts(const RemoteWorkers& workers);

  // For handlers. Ignores what is not a measurement.
  void receive(RemoteWorker& worker, const v1::Report& report);

 private:
  struct Task {
    std::shared_ptr<RemoteWorker> worker;
    std::shared_ptr<RemoteWorker> peer;  // if it is measuring its link to one
    std::string failure;                 // of that link, while the peer is asked if it is alive
    Clock::time_point deadline;
    LinkProbe probe;  // of its link to the coordinator
  };

  bool drop_dead_tasks();
  Clock::time_point next_deadline() const;
  void borrow_findings(RemoteWorker& worker);
  void start_doubted_link(const RemoteWorkers& workers);
  void start_devices(const RemoteWorkers& workers);
  void start_link(const RemoteWorkers& workers);
  Task& start(const std::shared_ptr<RemoteWorker>& worker);
  void start_peer_link(const std::shared_ptr<RemoteWorker>& worker,
                       const std::shared_ptr<RemoteWorker>& peer);
  static bool send_probe(Task& task);
  static bool take_link(Task& task, const v1::LinkSpeed& link);
  void blame_for_link_to(const RemoteWorker& peer);

  std::list<Task> tasks_;
  std::vector<std::weak_ptr<RemoteWorker>> surveyed_;
};

Link link_of(const v1::LinkSpeed& link);

bool is_surveyed(const RemoteWorker& worker);

// Of one that is.
WorkerProfile profile_of(const RemoteWorker& worker);

}  // namespace shoal::cluster
