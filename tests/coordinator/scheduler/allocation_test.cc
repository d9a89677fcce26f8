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
// A sanitizer would otherwise supply its own, which `free` does not match.
[[gnu::noinline]] void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return std::malloc(bytes);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept {
  std::free(memory);
}

namespace shoal {
namespace {

constexpr Pipeline kPipeline{
    .capacity = {.pages = 1, .slots = 1, .step_tokens = 8, .step_outputs = 1},
    .context_tokens = 32};

TEST(Submit, LeavesNoTraceWhereverAnAllocationFails) {
  // A prompt that fits, one that has outgrown the context, one that is too long, and an empty one.
  for (const uint32_t length : {5, 40, 100, 0}) {
    SCOPED_TRACE(length);
    uint32_t throws = 0;
    for (uint32_t failing = 1;; ++failing) {
      Scheduler scheduler(10);
      scheduler.begin_epoch(1, kPipeline, /*full_context=*/64);
      GenerationRequest request{.prompt = std::vector<Token>(length)};
      GenerationRequest again = request;
      allocations_to_failure = failing;
      try {
        scheduler.submit(1, std::move(request));
      } catch (const std::bad_alloc&) {
        ++throws;
        EXPECT_EQ(scheduler.stats().waiting_requests + scheduler.stats().longest_sequence, 0);
        EXPECT_FALSE(scheduler.next_step());
        EXPECT_TRUE(scheduler.take_events().empty());
        scheduler.submit(1, std::move(again));
      }
      const bool none_failed = std::exchange(allocations_to_failure, 0) != 0;
      EXPECT_EQ(scheduler.stats().waiting_requests + scheduler.take_events().size(), 1);
      if (none_failed) break;
    }
    EXPECT_GT(throws, 0);
  }
}

}  // namespace
}  // namespace shoal
