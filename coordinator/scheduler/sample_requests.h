#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "coordinator/scheduler/sequence.h"

namespace shoal {

// Writes what each output row asks for, and leaves out what the last stage's SamplingMemory has
// from earlier rows. So every row must reach that stage, in order; once one may not have, begin a
// new one.
class SampleRequests {
 public:
  explicit SampleRequests(uint32_t slots = 0) : told_(slots) {}

  // For a running sequence's token at `position`.
  SampleRequest next(const Sequence& sequence, uint32_t position);

 private:
  // As of a slot's last row.
  struct Told {
    LogitBiases bias;
    std::optional<RequestId> window_of;
    uint32_t certain_tokens = 0;  // of that sequence; the stage may have guesses after them
  };

  void abridge_bias(const Sequence& sequence, SampleRequest& sample);
  void add_window(const Sequence& sequence, SampleRequest& sample);

  std::vector<Told> told_;  // by slot
};

}  // namespace shoal
