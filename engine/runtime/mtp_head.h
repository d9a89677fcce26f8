#pragma once

#include <functional>
#include <span>
#include <vector>

#include "engine/runtime/forward.h"
#include "engine/runtime/head_sampler.h"
#include "engine/runtime/lookahead.h"

namespace shoal {

// Runs a model's multi-token prediction head. Its row at a position pairs that token with the
// model's last state at the position before, and predicts the token after. The pairing is done on
// the host, which sees every drafted token anyway.
//
// Owns the head's KV cache, and the last states of each slot and snapshot. All that it is given
// must outlive it. One thread at a time may call.
class MtpHead {
 public:
  MtpHead(Backend& backend, const ModelConfig& config, const Capacity& capacity,
          const Weights& weights);

  void carry_out(const CacheCommand& command);

  // Caches the head's keys and values for a batch that `forward` has taken through the last layer.
  // That replaces whatever drafting left at those positions.
  void follow(Forward& forward, const Batch& batch);
  // The same, but it runs the head's whole layer for every row, as drafting would.
  void follow_in_full(Forward& forward, const Batch& batch);

  // After `follow`, completes the chains, with guesses from `forward.vocabulary`.
  // Calls `before_pass` whenever it is about to run its layer.
  void draft(Forward& forward, HeadSampler& sampler, std::span<Chain> chains,
             const std::function<void()>& before_pass);

  // Whether it uses the model's output matrix.
  bool can_guess_ahead() const { return !model_.mtp->output; }

  struct DrawAndGuess {
    Draw draw;
    Draw guess;      // skipped unless the assumed token was drawn
    double seconds;  // of the head's layer
  };
  // In place of the model's own logits and of `follow`, for a batch of one row. Draws its token and
  // guesses the one after, with one reading of the output matrix, by taking the first to be
  // `assumed`.
  DrawAndGuess guess_ahead(Forward& forward, HeadSampler& sampler, const Batch& batch,
                           const SampleRequest& request, Token assumed);

 private:
  // Makes the layer's input for such a batch.
  void enter(Forward& forward, const Batch& batch);
  // Takes a step of chains' tokens through the layer. Each goes on from the model's own state if it
  // is its chain's first, and otherwise from the head's, which is in the residual.
  void pass(Forward& forward, const Batch& step, bool is_first);
  // Replaces the residual with normalised states, in the head's own streams. A head that has
  // several takes them as they are, and one that has one takes what `exit` reads.
  void make_states(Forward& forward, const ReaderWeights& exit) const;
  Rows stream_by_stream(Rows states) const;
  const ReaderWeights& exit() const;
  // Fetches the normalised embeddings of the step's tokens, and `states` rows of the residual.
  void download(const Forward& forward, uint32_t states);
  // Makes the layer's input. `state_before(row)` is a state, or null for zeros.
  template <typename StateBefore>
  void pair(const Forward& forward, StateBefore state_before);
  HeldLayer layer() const;
  float* kept_state(uint64_t place) { return history_.data() + place * width_; }

  Backend& backend_;
  const ModelConfig& config_;
  const Weights& model_;
  size_t width_ = config_.mtp_state_width();
  LayerState state_;
  RowHistory places_;
  std::vector<float> history_;  // states, already normalised for pairing
  std::vector<float> embeddings_, states_, pairs_;
};

}  // namespace shoal
