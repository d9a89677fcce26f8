#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "engine/runtime/lookahead.h"
#include "engine/runtime/shard.h"

namespace shoal {

// Guesses with a small model that has the same tokens. That model runs every segment that the large
// one does, in the same slot and pages, so prefix reuse and replay need know nothing of it. Its own
// guesses are undoable tokens after the segment's, which the next segment undoes.
//
// Owns the small model's shard. One thread at a time may call.
class DraftModel {
 public:
  // The shard is all of a model, with `capacity_of_draft_model` of the large one's capacity.
  explicit DraftModel(std::unique_ptr<Shard> shard) : shard_(std::move(shard)) {}

  // Follows a step that the large model has run, and completes its chains with guesses from the
  // first `vocabulary` tokens. Calls `before_pass` whenever it is about to run the small model.
  void draft(const Batch& batch, std::span<Chain> chains, uint32_t vocabulary,
             const std::function<void()>& before_pass);
  // The same for a step that the large model has passed over.
  void pass_over(const Batch& batch);

 private:
  Batch first_step(const Batch& batch, std::span<Chain> chains, std::vector<Chain*>& drawing) const;
  void run(Batch& step, std::span<Chain* const> drawing, uint32_t vocabulary);
  void replace_unknown_tokens(Batch& step) const;

  std::unique_ptr<Shard> shard_;
};

}  // namespace shoal
