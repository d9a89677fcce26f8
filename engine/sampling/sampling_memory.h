#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "engine/sampling/sampler.h"

namespace shoal {

// What the stage that samples remembers of each slot's last row, so that later rows need not bring
// a long list of biases or a long penalty window again. For a slot it holds one list of biases, and
// at most twice as many tokens as the context. One thread at a time may call.
class SamplingMemory {
 public:
  explicit SamplingMemory(uint32_t vocabulary) : vocabulary_(vocabulary) {}

  // Enough for a bias and a ban on every token.
  static size_t most_biases(uint32_t vocabulary) { return size_t{2} * vocabulary; }

  // Fills in what `request` leaves out, and remembers it. Call it for every row in order, with the
  // slot and the end of a segment that has been checked. Throws an Error if the request counts on
  // a row that never came, as after a step that failed in an earlier stage.
  void complete(SampleRequest& request, uint32_t slot, uint32_t segment_end);

 private:
  struct Slot {
    LogitBiases bias;
    std::vector<Token> tokens;  // those before `end`, from the start of the sequence's first window
    uint32_t end = 0;
  };

  void complete_bias(SampleRequest& request, Slot& slot) const;
  static void complete_window(SampleRequest& request, Slot& slot, uint32_t segment_end);

  uint32_t vocabulary_;
  std::map<uint32_t, Slot> slots_;
};

}  // namespace shoal
