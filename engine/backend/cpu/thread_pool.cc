#include "engine/backend/cpu/thread_pool.h"

#include <chrono>

namespace shoal::cpu {
namespace {

constexpr uint64_t kOpen = 1;
constexpr uint64_t kOneHelper = 2;
constexpr uint64_t kOneLoop = 1 << 20;
// Enough for a draw and the trip to the scheduler, or for an exchange between partners.
constexpr auto kSpinTime = std::chrono::milliseconds(1);

// Spins on `done` for a moment, and says whether it came true.
template <typename Done>
bool spin_until(Done done) {
  for (int i = 0; i < 64; ++i) {
    if (done()) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }
  return false;
}

}  // namespace

ThreadPool::ThreadPool(unsigned threads) : lanes_(threads) {
  for (unsigned lane = 1; lane < threads; ++lane)
    helpers_.emplace_back([this, lane] { help(lane); });
}

ThreadPool::~ThreadPool() {
  const std::lock_guard lock(mutex_);
  closing_ = true;
  wake_.notify_all();
}

void ThreadPool::share_out(size_t count) {
  for (size_t lane = 0; lane < lanes_.size(); ++lane) {
    lanes_[lane].next.store(count * lane / lanes_.size(), std::memory_order_relaxed);
    lanes_[lane].end = count * (lane + 1) / lanes_.size();
  }
  state_ += kOneLoop + kOpen;
  if (sleepers_ != 0) {
    const std::lock_guard lock(mutex_);
    wake_.notify_all();
  }
  work(0);
  state_ -= kOpen;
  while (!spin_until([this] { return state_ % kOneLoop == 0; })) std::this_thread::yield();
}

void ThreadPool::work(unsigned own_lane) {
  for (size_t step = 0; step < lanes_.size(); ++step) {
    Lane& lane = lanes_[(own_lane + step) % lanes_.size()];
    while (lane.next.load(std::memory_order_relaxed) < lane.end) {
      const size_t index = lane.next.fetch_add(1, std::memory_order_relaxed);
      if (index < lane.end) call_(task_, index);
    }
  }
}

void ThreadPool::help(unsigned lane) {
  for (uint64_t loop = 0; wait_for_loop_after(loop);) {
    uint64_t state = state_;
    while ((state & kOpen) != 0 && !state_.compare_exchange_weak(state, state + kOneHelper)) {
    }
    loop = state / kOneLoop;
    if ((state & kOpen) != 0) {
      work(lane);
      state_ -= kOneHelper;
    }
  }
}

bool ThreadPool::wait_for_loop_after(uint64_t loop) {
  const auto begun = [this, loop] { return state_ / kOneLoop != loop; };
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (std::chrono::steady_clock::now() < deadline) {
    if (spin_until(begun)) return true;
  }
  std::unique_lock lock(mutex_);
  ++sleepers_;
  wake_.wait(lock, [&] { return closing_ || begun(); });
  --sleepers_;
  return !closing_;
}

}  // namespace shoal::cpu
