// SIGINT and SIGTERM as a request to stop in good order.
#pragma once

#include <chrono>
#include <csignal>

namespace shoal::cli {

// From now on the first such signal is only noted, and a second ends the process at once.
void catch_stop_signals();

// Whether one has come, after waiting at most `timeout` for it.
bool stop_requested(std::chrono::milliseconds timeout = {});

void wait_for_stop_request();

// While one lives, SIGINT is only noted, however often it comes. Have at most one.
class Interrupts {
 public:
  Interrupts();
  ~Interrupts();
  Interrupts(const Interrupts&) = delete;
  Interrupts& operator=(const Interrupts&) = delete;

  bool came() const { return stop_requested(); }
  void forget();

 private:
  struct sigaction previous_ = {};
};

}  // namespace shoal::cli
