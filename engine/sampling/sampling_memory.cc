#include "engine/sampling/sampling_memory.h"

#include <algorithm>
#include <span>

#include "engine/base/error.h"

namespace shoal {
namespace {

std::vector<Token> last_of(std::span<const Token> tokens, size_t most) {
  const std::span<const Token> last = tokens.last(std::min(most, tokens.size()));
  return {last.begin(), last.end()};
}

}  // namespace

void SamplingMemory::complete(SampleRequest& request, uint32_t slot, uint32_t segment_end) {
  complete_bias(request, slots_[slot]);
  complete_window(request, slots_[slot], segment_end);
}

void SamplingMemory::complete_bias(SampleRequest& request, Slot& slot) const {
  LogitBiases& bias = request.params.logit_bias;
  if (request.bias_of_slot) {
    const auto source = slots_.find(*request.bias_of_slot);
    if (source == slots_.end() || source->second.bias.empty()) {
      fail("slot ", *request.bias_of_slot, " was given no logit_bias");
    }
    bias = source->second.bias;
    request.bias_of_slot.reset();
  }
  if (bias.size() > most_biases(vocabulary_)) fail("logit_bias has ", bias.size(), " entries");
  slot.bias = bias;
}

// The window goes back when a guess proves wrong, so the tokens that have left it are kept too.
void SamplingMemory::complete_window(SampleRequest& request, Slot& slot, uint32_t segment_end) {
  if (!request.recent_continues) {
    slot.tokens = last_of(request.recent, segment_end);
    slot.end = request.position;
    return;
  }
  const int64_t first_held = int64_t{slot.end} - std::ssize(slot.tokens);
  const int64_t first_new = int64_t{request.position} - std::ssize(request.recent);
  const uint32_t window = std::min(request.params.penalty_window, request.position);
  if (request.position > segment_end || first_new > slot.end ||
      std::min<int64_t>(first_new, request.position - window) < first_held) {
    fail("the penalty window at position ", request.position, " does not follow its slot's last");
  }
  slot.tokens.resize(static_cast<size_t>(first_new - first_held));
  slot.tokens.insert(slot.tokens.end(), request.recent.begin(), request.recent.end());
  slot.end = request.position;
  request.recent = last_of(slot.tokens, window);
  request.recent_continues = false;
}

}  // namespace shoal
