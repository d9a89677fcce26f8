#include "engine/runtime/draft_model.h"

#include <algorithm>
#include <map>
#include <utility>

namespace shoal {
namespace {

// Takes each chain's last token.
Batch later_step(std::span<Chain* const> chains) {
  Batch step;
  for (const Chain* chain : chains) {
    const uint32_t position = chain->position + chain->guesses();
    const uint32_t logged = position - chain->segment->settled();
    step.tokens.push_back(chain->token(chain->guesses()));
    step.segments.push_back({.slot = chain->segment->slot,
                             .position = position,
                             .length = 1,
                             .outputs = 1,
                             .pages = chain->segment->pages,
                             .logged = logged,
                             .undoable = logged + 1});
  }
  return step;
}

}  // namespace

void DraftModel::draft(const Batch& batch, std::span<Chain> chains, uint32_t vocabulary,
                       const std::function<void()>& before_pass) {
  std::vector<Chain*> drawing;
  for (Batch step = first_step(batch, chains, drawing); step.rows() != 0;
       step = later_step(drawing)) {
    before_pass();
    run(step, drawing, vocabulary);
    std::erase_if(drawing, [](const Chain* chain) { return chain->is_complete(); });
  }
}

void DraftModel::pass_over(const Batch& batch) {
  Batch step = batch;
  step.draft_vocabulary = 0;
  replace_unknown_tokens(step);
  shard_->pass_over(std::move(step));
}

// The batch's segments, each with its chain in place of any wrong guesses. Catching up and making
// the first guess thus take one pass over the weights. `drawing` gets the chain of each output.
Batch DraftModel::first_step(const Batch& batch, std::span<Chain> chains,
                             std::vector<Chain*>& drawing) const {
  std::map<uint32_t, Chain*> by_slot;
  for (Chain& chain : chains) {
    if (!chain.is_complete()) by_slot[chain.segment->slot] = &chain;
  }
  uint32_t spare_rows = shard_->capacity().step_tokens - batch.rows();
  Batch step{.commands = batch.commands};
  for (auto tokens = batch.tokens.begin(); const Segment& segment : batch.segments) {
    Segment& own = step.segments.emplace_back(segment);
    own.outputs = own.drafts = 0;
    const auto first_token = std::exchange(tokens, tokens + segment.length);
    const auto found = by_slot.find(segment.slot);
    if (found == by_slot.end() || found->second->guesses() >= spare_rows) {
      step.tokens.insert(step.tokens.end(), first_token, tokens);
      continue;
    }
    Chain& chain = *found->second;
    spare_rows -= chain.guesses() + 1;
    step.tokens.insert(step.tokens.end(), first_token,
                       first_token + (chain.position - segment.position));
    for (uint32_t index = 0; index <= chain.guesses(); ++index) {
      step.tokens.push_back(chain.token(index));
    }
    own.length = chain.position + chain.guesses() + 1 - segment.position;
    own.undoable = own.end() - segment.settled();
    own.outputs = 1;
    drawing.push_back(&chain);
  }
  return step;
}

void DraftModel::run(Batch& step, std::span<Chain* const> drawing, uint32_t vocabulary) {
  step.draft_vocabulary = std::min(vocabulary, shard_->vocabulary());
  replace_unknown_tokens(step);
  std::vector<SampleRequest> requests;
  for (const Chain* chain : drawing) requests.push_back(chain->next_request(step.draft_vocabulary));
  for (size_t row = 0; Draw & guess : shard_->guess(step, requests)) {
    drawing[row++]->add(std::move(guess));
  }
}

// The larger models of a family may have a few more tokens. Any other in their place can only spoil
// guesses.
void DraftModel::replace_unknown_tokens(Batch& step) const {
  for (Token& token : step.tokens) {
    if (static_cast<uint32_t>(token) >= shard_->vocabulary()) token = 0;
  }
}

}  // namespace shoal
