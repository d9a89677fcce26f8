#pragma once

#include <exception>

#include "proto/transport/event_loop.h"

namespace shoal::worker {

// How long a worker stays awake for its next message: about a token's time. Waking a core costs
// more than the round trip itself, and leaves it with cold caches.
inline constexpr std::chrono::milliseconds kStayAwake{50};

// Unwinds work that nobody wants any more.
class Abandoned : public std::exception {};

// How long work, such as a step or a load, attends to the network without a second thread.
// Handlers run inside `poll` and `wait`, which throw Abandoned if one of them called `abandon`.
class Waiter {
 public:
  explicit Waiter(EventLoop& loop) : loop_(loop) {}

  EventLoop& loop() const { return loop_; }

  void begin_work() { abandoned_ = false; }
  void abandon() { abandoned_ = true; }

  void poll() {
    attend([&] { loop_.poll(); });
  }
  // Sleeps only from `awake_until` on.
  void wait(Clock::time_point awake_until) {
    attend([&] {
      if (!loop_.spin(awake_until)) loop_.wait();
    });
  }

  // A clock that stands still inside `poll` and `wait`.
  Clock::time_point work_time() const { return Clock::now() - attended_; }

 private:
  template <typename Attend>
  void attend(Attend attend_to_loop) {
    const Clock::time_point start = Clock::now();
    attend_to_loop();
    attended_ += Clock::now() - start;
    if (abandoned_) throw Abandoned();
  }

  EventLoop& loop_;
  bool abandoned_ = false;
  Clock::duration attended_{};
};

}  // namespace shoal::worker
