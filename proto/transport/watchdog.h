#pragma once

#include <functional>

#include "proto/transport/event_loop.h"

namespace shoal {

// For the stream that a worker joins by, which is older than any session's timeout.
inline constexpr std::chrono::seconds kJoinTimeout{6};

// Notices within `timeout` that something which should be heard at every tick has fallen silent.
// It counts punctual ticks, not time, so its own thread's absence from the loop (in a long layer,
// or a stopped process) is never held against the other side. Only the loop's thread may call.
class Watchdog {
 public:
  // `on_tick` is a handler, as in Stream. It may destroy the watchdog.
  Watchdog(EventLoop& loop, Clock::duration timeout, std::function<void()> on_tick);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

  // Between ticks.
  Clock::duration interval() const { return interval_; }

  void hear() { missed_ = 0; }
  bool silent() const { return missed_ >= kTicksInTimeout - 1; }

 private:
  static constexpr int kTicksInTimeout = 6;

  void arm();

  EventLoop& loop_;
  const Clock::duration interval_;
  const std::function<void()> on_tick_;
  int missed_ = 0;
  EventLoop::Timer timer_;
};

}  // namespace shoal
