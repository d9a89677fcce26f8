#pragma once

#include <exception>

#include "worker/turns.h"

namespace shoal::worker {

// How long a worker stays awake for its next message: about a token's time. Waking a core costs
// more than the round trip itself, and leaves it with cold caches.
inline constexpr std::chrono::milliseconds kStayAwake{50};

// Unwinds work that nobody wants any more.
class Abandoned : public std::exception {};

// How a session's work, such as a step or a load, attends to the network and shares the worker with
// other sessions. Handlers run inside `poll` and `wait`, which throw Abandoned if one of them
// called `abandon`.
class Waiter {
 public:
  explicit Waiter(Turns& turns) : turns_(turns), taker_(turns) {}

  EventLoop& loop() const { return turns_.loop(); }
  Turns::Taker& taker() { return taker_; }
  void stay_awake() { turns_.stay_awake(Clock::now() + kStayAwake); }

  void begin_work() { abandoned_ = false; }
  void abandon() { abandoned_ = true; }

  void poll() {
    in_turn([&] { attend([&] { taker_.poll(); }); });
  }
  // Until a handler has run. It sleeps only from `awake_until` on.
  void wait(Clock::time_point awake_until = {}) {
    turns_.stay_awake(awake_until);
    attend([&] { taker_.wait_for_event(); });
  }

  // For work that may go long without a `poll`, and so must not hold up other sessions. It may
  // touch what handlers or those sessions do only within `in_turn`.
  template <typename Work>
  void apart(Work work) {
    const Change away(*this, /*is_apart=*/true);
    work();
  }
  template <typename Work>
  void in_turn(Work work) {
    const Change back(*this, /*is_apart=*/false);
    work();
  }
  // For handlers.
  bool is_apart() const { return is_apart_; }

  // A clock that stands still inside `poll` and `wait`.
  Clock::time_point work_time() const { return Clock::now() - attended_; }

 private:
  // Lasts for a scope.
  class Change {
   public:
    Change(Waiter& waiter, bool is_apart) : waiter_(waiter), was_apart_(waiter.is_apart_) {
      waiter.set_apart(is_apart);
    }
    ~Change() { waiter_.set_apart(was_apart_); }
    Change(const Change&) = delete;
    Change& operator=(const Change&) = delete;

   private:
    Waiter& waiter_;
    bool was_apart_;
  };

  // The flag changes only with the turn, since handlers read it.
  void set_apart(bool is_apart) {
    if (is_apart == is_apart_) return;
    if (!is_apart) taker_.come_back();
    is_apart_ = is_apart;
    if (is_apart) taker_.leave();
  }

  template <typename Attend>
  void attend(Attend attend_to_loop) {
    const Clock::time_point start = Clock::now();
    attend_to_loop();
    attended_ += Clock::now() - start;
    if (abandoned_) throw Abandoned();
  }

  Turns& turns_;
  Turns::Taker taker_;
  bool is_apart_ = false;
  bool abandoned_ = false;
  Clock::duration attended_{};
};

}  // namespace shoal::worker
