#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "coordinator/cluster/status.h"
#include "coordinator/director/fault_options.h"
#include "proto/transport/watchdog.h"

namespace shoal::cluster {

// One session with a worker, from dialling until it is lost: by a broken stream, by silence, or
// because its heartbeats show no progress. Only the loop's thread may call.
class RemoteWorker {
 public:
  // Given every report that follows the welcome. It is a handler, as in Stream.
  using OnReport = std::function<void(RemoteWorker&, v1::Report&)>;

  // `earlier` is the status of the last session at the same address, whose totals go on.
  RemoteWorker(EventLoop& loop, const v1::Hello& hello, const FaultOptions& faults,
               WorkerStatus earlier, OnReport on_report);
  RemoteWorker(const RemoteWorker&) = delete;
  RemoteWorker& operator=(const RemoteWorker&) = delete;

  const std::string& address() const { return status.address; }
  // Blank until the worker has answered. It stays after a refusal or a loss.
  const v1::Welcome& welcome() const { return welcome_; }
  bool connected() const { return stream_ && accepted_; }
  bool lost() const { return !stream_; }
  bool was_accepted() const { return accepted_; }
  // Whether it was dismissed, so that dialling it again soon would do no good.
  bool at_fault() const { return at_fault_; }
  // Whether it was lost to something that a new process would be rid of.
  bool needs_restart() const { return needs_restart_; }
  // Whether it has been told to stop, and waits to be released.
  bool leaving() const { return leaving_; }

  // Does nothing once it is lost.
  void send(const v1::Command& command);
  // Has it free all that it holds of the model.
  void vacate();
  // Ends the session because of something that the worker did or could not do.
  void dismiss(const std::string& cause, bool needs_restart = false);
  // Ends the session of one that is leaving.
  void release(const std::string& cause) { lose(cause); }

  WorkerStatus status;
  // Of the source that names it.
  struct Origin {
    uint64_t rank = 0;  // in the order of listing, and then of joining
    bool joined = false;
  } origin;

  // What the survey has found.
  std::optional<v1::DeviceSpeed> speed;
  std::optional<v1::LinkSpeed> link;           // from the coordinator
  std::map<std::string, v1::LinkSpeed> peers;  // by address
  std::string doubted_peer;                    // the address of one that it must be shown to reach
  bool surveyed = false;
  bool doubted() const { return !doubted_peer.empty(); }

 private:
  void receive(v1::Report& report);
  void hear(const v1::Beat& beat);
  void forget_share();
  void tick();
  void lose(const std::string& cause);

  EventLoop& loop_;
  const uint64_t session_;
  OnReport on_report_;
  WorkerStream::Ptr stream_;
  PulseStream::Ptr pulse_;  // from the welcome on
  std::optional<Watchdog> heartbeat_;
  std::optional<Watchdog> progress_;
  uint64_t last_progress_ = 0;
  v1::Welcome welcome_;
  bool accepted_ = false;
  bool leaving_ = false;
  bool at_fault_ = false;
  bool needs_restart_ = false;
};

using RemoteWorkers = std::vector<std::shared_ptr<RemoteWorker>>;
using Sessions = std::map<std::string, std::shared_ptr<RemoteWorker>>;  // by address

}  // namespace shoal::cluster
