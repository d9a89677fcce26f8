#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace shoal::cpu {

// Runs loops on the calling thread and the helpers that it owns. Helpers spin through the short
// gaps in and between steps, and then sleep. The caller never waits for a helper to wake, so
// sharing the cores with other programs only slows it in proportion. One thread at a time may call.
class ThreadPool {
 public:
  explicit ThreadPool(unsigned threads);
  ~ThreadPool();

  unsigned threads() const { return static_cast<unsigned>(lanes_.size()); }

  // Calls `task(i)` for each i below `count`. A thread takes a run of consecutive indices, so its
  // memory reads form one stream, and then helps the others. Tasks must not throw.
  template <typename Task>
  void run(size_t count, const Task& task) {
    if (count <= 1 || helpers_.empty()) {
      for (size_t i = 0; i < count; ++i) task(i);
      return;
    }
    task_ = &task;
    call_ = [](const void* erased, size_t i) { (*static_cast<const Task*>(erased))(i); };
    share_out(count);
  }

  // Calls `task(begin, end)` over pieces of [0, count), `piece` long at most.
  template <typename Task>
  void run_in_pieces(size_t count, size_t piece, const Task& task) {
    run((count + piece - 1) / piece,
        [&](size_t i) { task(i * piece, std::min(count, (i + 1) * piece)); });
  }

 private:
  struct alignas(64) Lane {
    std::atomic<size_t> next = 0;
    size_t end = 0;
  };

  void share_out(size_t count);
  void work(unsigned own_lane);
  void help(unsigned lane);
  // False once the pool is closing.
  bool wait_for_loop_after(uint64_t loop);

  std::vector<Lane> lanes_;
  const void* task_ = nullptr;
  void (*call_)(const void*, size_t) = nullptr;

  // The loop's number, above a count of the helpers inside it, above a bit for "may be entered".
  alignas(64) std::atomic<uint64_t> state_ = 0;
  std::atomic<unsigned> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable wake_;
  bool closing_ = false;
  std::vector<std::jthread> helpers_;
};

}  // namespace shoal::cpu
