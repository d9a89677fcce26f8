#include "engine/backend/cpu/thread_pool.h"

#include <chrono>
#include <latch>
#include <set>

#include "tests/support/support.h"

namespace shoal::cpu {
namespace {

TEST(ThreadPool, RunsEveryTaskOnce) {
  for (const unsigned threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    for (size_t round = 0; round < 2000; ++round) {
      std::vector<int> runs(round % 37);
      pool.run(runs.size(), [&](size_t i) { ++runs[i]; });
      ASSERT_THAT(runs, ::testing::Each(1));
    }
  }
}

TEST(ThreadPool, WakesHelpersThatHaveGoneToSleep) {
  ThreadPool pool(3);
  for (int round = 0; round < 5; ++round) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    // No task ends until all have begun, so each needs a thread of its own.
    std::latch all_begun(3);
    std::vector<std::thread::id> runners(3);
    pool.run(3, [&](size_t i) {
      runners[i] = std::this_thread::get_id();
      all_begun.arrive_and_wait();
    });
    EXPECT_EQ(std::set(runners.begin(), runners.end()).size(), 3U);
  }
}

}  // namespace
}  // namespace shoal::cpu
