// A program of its own, since it replaces the allocator.
#include <gtest/gtest.h>

#include <cstdlib>
#include <new>
#include <utility>

#include "coordinator/scheduler/scheduler.h"

namespace {

// The allocation that counts this down to zero fails.
thread_local uint32_t allocations_to_failure = 0;

}  // namespace

[[gnu::noinline]] void* operator new(size_t bytes) {
  const bool fails = allocations_to_failure != 0 && --allocations_to_failure == 0;
  void* memory = fails ? nullptr : std::malloc(bytes);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace shoal {
namespace {

TEST(Submit, LeavesNoTraceWhereverAnAllocationFails) {
  // A prompt that fits, one that has outgrown the context, one that is too long, and an empty one.
  for (const uint32_t length : {5, 40, 100, 0}) {
    Scheduler scheduler(10);
    scheduler.begin_epoch(
        1,
        {.capacity = {.pages = 1, .slots = 1, .step_tokens = 8, .step_outputs = 1},
         .context_tokens = 32},
        /*full_context=*/64);
    uint32_t failures = 0;
    for (;; ++failures) {
      GenerationRequest request{.prompt = std::vector<Token>(length)};
      allocations_to_failure = failures + 1;
      try {
        scheduler.submit(1, std::move(request));
        allocations_to_failure = 0;
        break;
      } catch (const std::bad_alloc&) {
        EXPECT_EQ(scheduler.stats().waiting_requests + scheduler.stats().longest_sequence, 0);
        EXPECT_FALSE(scheduler.next_step());
        EXPECT_TRUE(scheduler.take_events().empty());
      }
    }
    EXPECT_GE(failures, 2) << length;
    EXPECT_EQ(scheduler.stats().waiting_requests + scheduler.take_events().size(), 1) << length;
  }
}

}  // namespace
}  // namespace shoal
