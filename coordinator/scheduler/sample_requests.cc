#include "coordinator/scheduler/sample_requests.h"

#include <algorithm>

namespace shoal {

SampleRequest SampleRequests::next(const Sequence& sequence, uint32_t position) {
  const GenerationRequest& request = sequence.request;
  SampleRequest sample{.params = request.sampling,
                       .position = position,
                       .logprobs = request.logprobs,
                       .top_logprobs = request.top_logprobs,
                       .all_logits = request.all_logits};
  if (position < sequence.length()) sample.given = sequence.tokens[position];
  abridge_bias(sequence, sample);
  add_window(sequence, sample);
  if (request.constraint && position >= sequence.length()) {
    sample.allowed = sequence.masks[position - sequence.length()];
  }
  return sample;
}

// The choices of one request share their list, so a slot may have it from another.
void SampleRequests::abridge_bias(const Sequence& sequence, SampleRequest& sample) {
  const LogitBiases& bias = sequence.request.sampling.logit_bias;
  if (!bias.empty()) {
    const auto has_it = [&](const Told& told) { return told.bias.shares_list_with(bias); };
    const auto own = told_.begin() + sequence.slot;
    const auto source = has_it(*own) ? own : std::ranges::find_if(told_, has_it);
    if (source != told_.end()) {
      sample.bias_of_slot = static_cast<uint32_t>(source - told_.begin());
      sample.params.logit_bias = {};
    }
  }
  told_[sequence.slot].bias = bias;
}

void SampleRequests::add_window(const Sequence& sequence, SampleRequest& sample) {
  Told& told = told_[sequence.slot];
  if (!sample.params.penalizes()) return told.window_of.reset();
  sample.recent_continues = told.window_of == sequence.id;
  const uint32_t window = std::min(sample.params.penalty_window, sample.position);
  const uint32_t first = sample.recent_continues ? told.certain_tokens : sample.position - window;
  for (uint32_t position = first; position < sample.position; ++position) {
    sample.recent.push_back(sequence.token_or_guess(position));
  }
  told.window_of = sequence.id;
  told.certain_tokens = std::min(sample.position, sequence.length());
}

}  // namespace shoal
