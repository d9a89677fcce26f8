#include "proto/transport/watchdog.h"

namespace shoal {

Watchdog::Watchdog(EventLoop& loop, Clock::duration timeout, std::function<void()> on_tick)
    : loop_(loop), interval_(timeout / kTicksInTimeout), on_tick_(std::move(on_tick)) {
  arm();
}

void Watchdog::arm() {
  const Clock::time_point due = Clock::now() + interval_;
  timer_ = loop_.at(due, [this, due, on_tick = on_tick_] {
    if (Clock::now() - due < interval_ / 2 && !silent()) ++missed_;
    arm();
    on_tick();
  });
}

}  // namespace shoal
