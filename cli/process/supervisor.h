#pragma once

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <deque>
#include <functional>
#include <stop_token>
#include <thread>

namespace shoal {

// Owns child processes: starts each again when it ends, and kills them all when destroyed. One that
// keeps ending is started ever more slowly.
class Supervisor {
 public:
  // Starts the child of that index anew. Runs on a thread that lasts as long as the supervisor, and
  // may throw an Error.
  using Restart = std::function<pid_t(size_t index)>;

  Supervisor() = default;
  ~Supervisor();

  // Call for each child, and then `keep_running` at most once.
  void adopt(pid_t child) { children_.emplace_back().pid = child; }
  void keep_running(Restart restart);

  // Kills that child in a moment, so that it is started anew. Any thread may call.
  void replace(size_t index) { children_.at(index).condemned = true; }

 private:
  using Clock = std::chrono::steady_clock;

  struct Child {
    pid_t pid = 0;           // zero once it has ended
    Clock::time_point next;  // the earliest for another start
    Clock::duration backoff{};
    std::atomic<bool> condemned = false;
  };

  void tend(size_t index, const Restart& restart);

  std::deque<Child> children_;
  std::jthread thread_;
};

}  // namespace shoal
