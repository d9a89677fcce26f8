#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/cluster/directory.h"
#include "coordinator/cluster/remote_worker.h"

namespace shoal::cluster {

// One model's sessions with the workers of a directory. Keeps dialling each that has none. Only the
// loop's thread may call.
class Roster {
 public:
  // The first three must outlive it. `model` is for the Hello.
  Roster(EventLoop& loop, Directory& directory, const FaultOptions& faults,
         const std::string& model, RemoteWorker::OnReport on_report);
  ~Roster();
  Roster(const Roster&) = delete;
  Roster& operator=(const Roster&) = delete;

  // Call after every event, and by the time that it returns.
  Clock::time_point update();

  // In the order listed, then in the order of joining.
  RemoteWorkers connected() const;
  // One for each worker, however many addresses it has.
  std::vector<WorkerStatus> statuses() const;
  // Names a worker that is expected but has no session, and says why; empty if all are here.
  std::string absentee() const;

  // For the directory.
  void seat_workers();
  bool has_session(const std::string& address) const;

 private:
  struct Seat {
    std::shared_ptr<RemoteWorker> worker;
    std::optional<Clock::time_point> next_dial;  // once it is lost
    Clock::duration backoff{};
  };

  void dial(Seat& seat, WorkerStatus earlier);
  bool is_alias(const RemoteWorker& worker) const;

  EventLoop& loop_;
  Directory& directory_;
  const FaultOptions& faults_;
  RemoteWorker::OnReport on_report_;
  v1::Hello hello_;
  std::vector<Seat> seats_;  // in the directory's order
};

}  // namespace shoal::cluster
