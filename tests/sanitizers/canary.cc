// Commits the named fault, so that sanitize.py can tell a clean run from a deaf sanitizer.

#include <atomic>
#include <climits>
#include <memory>
#include <string_view>
#include <thread>

#ifdef SHOAL_CANARY_RACES
#include "proto/transport/event_loop.h"

namespace {

// Against a handler, which has the suppressed libraries all around it.
int race() {
  shoal::EventLoop loop({});
  int shared = 0;
  std::atomic<bool> written = false;
  const std::jthread poster([&] {
    loop.post([&] { ++shared; });
    ++shared;
    written.store(true, std::memory_order_relaxed);
  });
  while (!written.load(std::memory_order_relaxed)) std::this_thread::yield();
  loop.wait();
  return 0;
}

}  // namespace
#endif

int main(int argc, char** argv) {
  const std::string_view fault = argv[argc - 1];
  if (fault == "overrun") return std::make_unique<char[]>(1)[argc];
  if (fault == "overflow") return INT_MAX - 1 + argc;
#ifdef SHOAL_CANARY_RACES
  if (fault == "race") return race();
#endif
}
