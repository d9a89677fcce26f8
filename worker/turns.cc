#include "worker/turns.h"

#include <algorithm>
#include <utility>

#include "engine/base/error.h"

namespace shoal::worker {
namespace {

// About a token's time. Shorter turns would only cool the caches.
constexpr std::chrono::milliseconds kLeastTurn{20};

bool always() { return true; }

}  // namespace

Turns::Taker::Taker(Turns& turns) : turns_(turns), can_go_on_(always) {
  turns.takers_.push_back(this);
  const std::scoped_lock lock(turns.mutex_);
  if (turns.holder_ == nullptr) turns.holder_ = this;
}

Turns::Taker::~Taker() { turns_.takers_.remove(this); }

void Turns::Taker::enter() {
  std::unique_lock lock(turns_.mutex_);
  called_.wait(lock, [this] { return turns_.holder_ == this; });
}

// Someone must drive the loop, so the turn goes to one that waits, whatever for.
void Turns::Taker::leave() {
  can_go_on_ = {};
  const auto next =
      std::ranges::find_if(turns_.takers_, [](const Taker* each) { return !!each->can_go_on_; });
  invariant(next != turns_.takers_.end(), "the server's own thread never leaves");
  call(**next);
}

void Turns::Taker::come_back() {
  turns_.loop_.post([this] { can_go_on_ = always; });
  enter();
}

void Turns::Taker::wait_until(Condition condition) {
  can_go_on_ = std::move(condition);
  pass();
  while (!can_go_on_()) {
    if (pass()) continue;
    if (!turns_.loop_.spin(turns_.awake_until_)) turns_.loop_.wait();
    ++turns_.events_;
    turns_.turn_began_ = Clock::now();
  }
  can_go_on_ = always;
}

// A partner answers within microseconds, and a step may wait for it a hundred times. So the turn is
// not given up for each wait, which would cost a whole turn of every other's.
void Turns::Taker::wait_for_event() {
  if (turns_.loop_.spin(std::min(turns_.awake_until_, turns_.turn_began_ + kLeastTurn))) {
    ++turns_.events_;
    return;
  }
  wait_until([this, seen = turns_.events_] { return turns_.events_ != seen; });
}

void Turns::Taker::poll() {
  turns_.loop_.poll();
  ++turns_.events_;
  if (Clock::now() - turns_.turn_began_ >= kLeastTurn) pass();
}

bool Turns::Taker::pass() {
  const auto next = std::ranges::find_if(turns_.takers_, [this](const Taker* each) {
    return each != this && each->can_go_on_ && each->can_go_on_();
  });
  if (next == turns_.takers_.end()) return false;
  const Clock::time_point left = Clock::now();
  call(**next);
  enter();
  away_ += Clock::now() - left;
  return true;
}

void Turns::Taker::call(Taker& next) {
  std::list<Taker*>& takers = turns_.takers_;
  takers.splice(takers.end(), takers, std::ranges::find(takers, this));
  turns_.turn_began_ = Clock::now();
  const std::scoped_lock lock(turns_.mutex_);
  turns_.holder_ = &next;
  next.called_.notify_one();
}

}  // namespace shoal::worker
