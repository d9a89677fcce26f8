// What a request holds, and its refusal if that does not fit.
#pragma once

#include <cstddef>
#include <cstdint>

#include "coordinator/gateway/api/reply.h"
#include "coordinator/gateway/api/summary_request.h"
#include "coordinator/gateway/http/memory_budget.h"

namespace shoal::gateway {

inline constexpr const char* kMemoryFull = "memory_full";

// Resizes the claim, or throws an ApiError: a 400 if it can never be so large, and else a 429.
void require_memory(MemoryClaim& claim, size_t bytes);

// Adds to a claim what reading a request takes. The claim must outlive it.
class ReadingMemory {
 public:
  explicit ReadingMemory(MemoryClaim& claim);
  // After a large request, gives the system back what is free. Or else each thread's allocator
  // would keep as much as that thread ever needed.
  ~ReadingMemory();
  ReadingMemory(const ReadingMemory&) = delete;
  ReadingMemory& operator=(const ReadingMemory&) = delete;

  // It throws as `require_memory` does, or std::bad_alloc if the system has too little.
  const MemoryMeter& meter() const { return meter_; }

 private:
  size_t taken_ = 0;
  MemoryMeter meter_;
};

// What one choice holds from being submitted to its end, but for its matcher and its output.
size_t bytes_of_choice(const ReplyRequest& request);

// What a choice's grammar adds once it has left the queue.
size_t bytes_of_matcher(const ReplyRequest& request);

// What a request is promised before it starts: all that it needs to run a choice at a time, and
// its log-probabilities if nothing can end it before `max_tokens`. Other output is claimed as it
// comes, since few replies come near their limit.
size_t bytes_to_start(const ReplyRequest& request, uint32_t context_tokens);

// All that it will hold, where each text gets a row of that width.
size_t bytes_to_start(const SummaryRequest& request, uint32_t width);
// The log-probabilities that it would keep if it ran to its `max_tokens`, unless they are promised.
size_t bytes_of_possible_samples(const ReplyRequest& request);

// What a token adds beyond the promise, if it spells so many bytes.
size_t bytes_of_token(const ReplyRequest& request, size_t text_bytes);

}  // namespace shoal::gateway
