#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <mutex>

#include "proto/transport/event_loop.h"

namespace shoal::worker {

// Lets several threads take turns at being "the loop's thread". A worker has one for each model,
// since a step may have to wait for another worker that is busy with another model. Whoever has the
// turn computes or drives the loop. The others sleep outside gRPC, so a model that has the worker
// to itself hands nothing from thread to thread.
class Turns {
 public:
  using Condition = std::function<bool()>;

  // One thread's place. It is made and destroyed by whoever has the turn, and the first has the
  // turn from the start. Its methods are for its own thread, which must have the turn unless they
  // say otherwise.
  class Taker {
   public:
    explicit Taker(Turns& turns);
    ~Taker();
    Taker(const Taker&) = delete;
    Taker& operator=(const Taker&) = delete;

    // For a new thread: sleeps until its first turn.
    void enter();
    // Gives the turn to another, which there must be, and asks for none until `come_back`.
    void leave();
    // Without the turn. Returns with it.
    void come_back();

    // Drives the loop, or lets others work, until the condition holds. Others may test it too.
    void wait_until(Condition condition);
    // The same until a handler has run.
    void wait_for_event();
    // Handles all that has happened. If this turn has been long, others then have theirs.
    void poll();

    // A clock that stands still while it lets others have their turns.
    Clock::time_point own_time() const { return Clock::now() - away_; }

   private:
    // To the first after this one that can go on. False if there is none.
    bool pass();
    void call(Taker& next);

    Turns& turns_;
    Condition can_go_on_;  // empty while it has left
    std::condition_variable called_;
    Clock::duration away_{};
  };

  // The loop must outlive it.
  explicit Turns(EventLoop& loop) : loop_(loop) {}

  EventLoop& loop() const { return loop_; }
  // Until then, whoever waits does so without sleeping.
  void stay_awake(Clock::time_point until) { awake_until_ = std::max(awake_until_, until); }

 private:
  EventLoop& loop_;
  std::list<Taker*> takers_;  // those that have gone longest without a turn come first
  uint64_t events_ = 0;       // rises whenever a handler may have run
  Clock::time_point awake_until_;
  Clock::time_point turn_began_ = Clock::now();

  std::mutex mutex_;
  Taker* holder_ = nullptr;
};

}  // namespace shoal::worker
