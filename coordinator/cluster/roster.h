#pragma once

#include <list>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "coordinator/cluster/cluster.h"
#include "coordinator/cluster/remote_worker.h"

namespace shoal::cluster {

// Who the workers are: those listed, those that a listed name resolves to, and those that joined.
// Keeps dialling each that has no session. Only the loop's thread may call.
class Roster {
 public:
  // Throws an Error for a bad address, or if it cannot listen for joins.
  Roster(EventLoop& loop, const ClusterOptions& options, RemoteWorker::OnReport on_report);

  // Call after every event, and by the time that it returns.
  Clock::time_point update();

  // In the order listed, then in the order of joining.
  RemoteWorkers connected() const;
  // One for each worker, however many addresses it has.
  std::vector<WorkerStatus> statuses() const;
  // Names a worker that is expected but has no session, and says why; empty if all are here.
  std::string absentee() const;

  // Whether workers may yet appear that are unknown now.
  bool may_grow() const;
  const std::string& listen_address() const { return listen_address_; }

 private:
  // An item of --workers, or a worker that has joined.
  struct Source {
    uint64_t rank = 0;
    Address address;
    std::vector<std::string> dialled;  // what it stands for
    JoinerStream::Ptr joiner;
    std::unique_ptr<Watchdog> watchdog;  // of the joiner
  };
  struct Seat {
    std::shared_ptr<RemoteWorker> worker;
    std::optional<Clock::time_point> next_dial;  // once it is lost
    Clock::duration backoff{};
  };

  void admit(JoinerStream::Ptr stream);
  void resolve_names(const std::vector<Source*>& names, const std::stop_token& stop);
  void seat_sources();
  void dial(Seat& seat, WorkerStatus earlier);
  bool has_session(const std::string& address) const;
  bool is_wanted(const std::string& address) const;
  bool is_alias(const RemoteWorker& worker) const;

  EventLoop& loop_;
  const ClusterOptions& options_;
  RemoteWorker::OnReport on_report_;
  const uint64_t session_;
  std::string listen_address_;
  std::list<Source> sources_;
  uint64_t last_rank_ = 0;
  std::vector<Seat> seats_;  // in the order of the sources
  std::jthread resolver_;
};

}  // namespace shoal::cluster
