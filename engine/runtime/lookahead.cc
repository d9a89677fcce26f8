#include "engine/runtime/lookahead.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace shoal {

// With the model's own parameters and seed, a guesser that has the model's odds draws its token.
SampleRequest Chain::next_request(uint32_t vocabulary) const {
  SampleRequest next{.params = request->params,
                     .position = position + guesses() + 1,
                     .all_logits = request->all_logits};
  const auto is_left_out = [&](Token token) { return static_cast<uint32_t>(token) >= vocabulary; };
  const std::span<const LogitBias> biases = request->params.logit_bias.entries();
  if (!biases.empty() && is_left_out(biases.back().token)) {
    next.params.logit_bias =
        std::vector(biases.begin(), std::ranges::find_if(biases, is_left_out, &LogitBias::token));
  }
  if (next.params.penalizes()) {
    next.recent = request->recent;
    for (uint32_t index = 0; index <= guesses(); ++index) next.recent.push_back(token(index));
    const size_t window = std::min<size_t>(next.recent.size(), next.params.penalty_window);
    next.recent.erase(next.recent.begin(), next.recent.end() - static_cast<ptrdiff_t>(window));
    std::erase_if(next.recent, is_left_out);
  }
  return next;
}

void Chain::add(Draw guess) {
  broken = !guess.error.empty();
  if (!broken) draw->drafts.push_back(std::move(guess.sample));
}

bool Lookahead::dooms(const Batch& batch) const {
  for (size_t row = 0; const Segment& segment : batch.segments) {
    const Expected& expected = slots_[segment.slot];
    const bool begins_with_guess = segment.undoable >= segment.length;
    const bool follows = !expected.tokens.empty() && expected.position == segment.position &&
                         expected.tokens.front() == batch.tokens[row];
    if (follows || !begins_with_guess) return false;
    row += segment.length;
  }
  return true;
}

std::optional<Token> Lookahead::lone_guess_after(const Batch& batch) const {
  const Segment& segment = batch.segments.front();
  const Expected& expected = slots_[segment.slot];
  const bool stands = !segment.first_in_slot && expected.tokens.size() == 2 &&
                      expected.position == segment.position &&
                      expected.tokens.front() == batch.tokens.front();
  return stands ? std::optional(expected.tokens.back()) : std::nullopt;
}

std::vector<Chain> Lookahead::note_draws(const Batch& batch,
                                         std::span<const SampleRequest> requests,
                                         std::span<Draw> draws) {
  std::vector<Chain> chains;
  for (size_t end_output = 0; const Segment& segment : batch.segments) {
    Expected& expected = slots_[segment.slot];
    if (segment.first_in_slot) expected.tokens.clear();
    if (segment.outputs == 0) continue;

    size_t output = std::exchange(end_output, end_output + segment.outputs);
    uint32_t position = segment.end() - segment.outputs;
    bool was_guessed = false;
    for (; output < end_output && !draws[output].skipped; ++output) {
      was_guessed = expected.pass(++position, draws[output].sample.token);
    }
    Draw& last = draws[--output];
    expected.tokens.resize(std::min<size_t>(expected.tokens.size(), 1 + segment.drafts));
    if (segment.drafts == 0 || !last.error.empty()) continue;
    for (const Token guess : std::span(expected.tokens).subspan(1)) {
      last.drafts.push_back({.token = guess});
    }
    chains.push_back({&segment, &requests[output], &last, position, /*begins_run=*/!was_guessed});
  }
  std::ranges::stable_sort(chains, std::greater(),
                           [](const Chain& chain) { return chain.segment->drafts; });
  return chains;
}

void Lookahead::note_guesses(std::span<const Chain> chains) {
  for (const Chain& chain : chains) {
    std::vector<Token>& tokens = slots_[chain.segment->slot].tokens;
    tokens.resize(1);
    for (const Sample& guess : chain.draw->drafts) tokens.push_back(guess.token);
  }
}

bool Lookahead::Expected::pass(uint32_t at, Token token) {
  const bool was_guessed = tokens.size() > 1 && at == position + 1 && tokens[1] == token;
  if (was_guessed) {
    tokens.erase(tokens.begin());
  } else {
    tokens = {token};
  }
  position = at;
  return was_guessed;
}

}  // namespace shoal
