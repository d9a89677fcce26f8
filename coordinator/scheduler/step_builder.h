#pragma once

#include <cstdint>
#include <vector>

#include "coordinator/scheduler/cache_manager.h"
#include "coordinator/scheduler/draft_policy.h"
#include "coordinator/scheduler/sample_requests.h"
#include "coordinator/scheduler/sequence.h"
#include "coordinator/scheduler/step.h"
#include "coordinator/scheduler/steps_in_flight.h"

namespace shoal {

// Owns one step while it is written, a segment at a time. It borrows the rest, for no longer than
// that. One thread at a time may call.
class StepBuilder {
 public:
  // The step begins with the commands that `cache` has for it.
  StepBuilder(CacheManager& cache, SampleRequests& sample_requests, StepsInFlight& in_flight);

  uint32_t rows() const { return step_.batch.rows(); }
  uint32_t outputs() const { return static_cast<uint32_t>(step_.samples.size()); }

  // Adds a running sequence's unsent tokens and guesses up to `end`, which must have pages, and
  // marks them as sent. The guesser is asked for as much of `order` as there are pages for.
  void add_segment(Sequence& sequence, uint32_t end, GuessOrder order);
  // From here on the step is in flight.
  Step finish() &&;

 private:
  CacheManager& cache_;
  SampleRequests& sample_requests_;
  StepsInFlight& in_flight_;
  Step step_;
  std::vector<SentSegment> segments_;
};

}  // namespace shoal
