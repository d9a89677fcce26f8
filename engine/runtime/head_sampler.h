#pragma once

#include <span>
#include <vector>

#include "engine/runtime/forward.h"
#include "engine/runtime/pooled_logits.h"
#include "engine/sampling/sampler.h"

namespace shoal {

// Draws tokens from the logits that a step left on its device. Where downloads are costly, a row
// whose request allows it sends only a shortlist, from which the Sampler draws the same token.
// Owns only scratch space. One thread at a time may call.
class HeadSampler {
 public:
  static constexpr Token kNoGuess = -1;

  // Whole rows arrive in `room`, which grows and must outlive this.
  explicit HeadSampler(std::vector<float>& room) : room_(room) {}

  // A request for each row. Waits for the device once. A row with a guess is skipped unless the
  // row before drew that token.
  std::vector<Draw> sample(Backend& backend, const Scratch& scratch, uint32_t vocabulary,
                           std::span<const SampleRequest> requests,
                           std::span<const Token> guesses = {});
  // The same, with the logits of `forward`'s partners too if it has any. Each of those draws alike.
  std::vector<Draw> sample(const Forward& forward, std::span<const SampleRequest> requests,
                           std::span<const Token> guesses = {});

 private:
  // Starts making shortlists of this length, which `parts` then fetches.
  void ask_for_shortlists(Backend& backend, const Scratch& scratch, uint32_t vocabulary,
                          std::span<const SampleRequest> requests, uint32_t length,
                          std::vector<Download>& parts);
  Sample sample_shortlist(std::span<TokenLogit> entries, float sum, SampleRequest request);

  std::vector<float>& room_;
  Sampler sampler_;
  PooledLogits pooled_;
  std::vector<Token> named_, listed_;
  std::vector<TokenLogit> entries_;
  std::vector<float> sums_, logits_;
};

// For each output, the undoable token that it is the logits of, if the output before leads to it.
std::vector<Token> guesses_in(const Batch& batch);

}  // namespace shoal
