#pragma once

#include <string>

#include "proto/transport/watchdog.h"

namespace shoal::worker {

// Keeps a worker on a coordinator's roster, for as long as it lives. It calls again whenever the
// coordinator hangs up or falls silent. Only the loop's thread may call.
class Joiner {
 public:
  // `advertised` is the address that the coordinator should dial.
  Joiner(EventLoop& loop, std::string coordinator, const std::string& advertised);

 private:
  void ask();
  void hang_up(const std::string& cause);

  EventLoop& loop_;
  const std::string coordinator_;
  v1::JoinRequest request_;
  RosterStream::Ptr stream_;
  std::string trouble_;  // the last to be logged
  Watchdog watchdog_;
};

}  // namespace shoal::worker
