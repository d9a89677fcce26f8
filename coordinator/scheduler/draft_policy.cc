#include "coordinator/scheduler/draft_policy.h"

#include <algorithm>

namespace shoal {
namespace {

// A guess must promise this many times what it costs, since the costs are only predicted.
constexpr double kMargin = 1.15;
// A stage that would be idle loses little by a piece that proves needless.
constexpr double kLeastChanceAhead = 0.3;

// Where the streams leave stages idle, a draft goes in pieces that follow each other through them.
// The MTP head's does not, for it could not guess on until the last piece was through.
uint32_t pieces_of_draft(const Pipeline& pipeline, uint32_t streams) {
  return pipeline.capacity.mtp ? 1 : std::max(1U, pipeline.stages / std::max(streams, 1U));
}

}  // namespace

DraftPolicy::DraftPolicy(const Pipeline& pipeline, uint32_t streams)
    : pipeline_(pipeline),
      streams_per_step_(ceil_div(std::max(streams, 1U), pipeline.stages)),
      pieces_(pieces_of_draft(pipeline, streams)) {}

uint32_t DraftPolicy::guesses_to_send(const Sequence& sequence) const {
  if (!sequence.drafter) return 0;
  return piece_guesses(sequence, sequence.sent() + 1 - sequence.length());
}

bool DraftPolicy::should_run_ahead(const Sequence& sequence) const {
  const uint32_t first = sequence.sent() - sequence.length();
  if (pieces_ == 1 || first >= usable_guesses(sequence)) return false;
  const DraftRules& rules = pipeline_.draft_rules;
  if (sequence.drafter->chance(first) < rules.least_chance) return false;
  double reach = 1;
  for (uint32_t index = 0; index <= first; ++index) reach *= sequence.drafter->chance(index);
  return reach >= kLeastChanceAhead || first < rules.least_tokens;
}

// The segment's last row draws a token, and a sequence's last token is never sent. That leaves two
// tokens fewer to guess than there are from `end` on.
uint32_t DraftPolicy::head_guesses(const Sequence& sequence, uint32_t end) const {
  if (!pipeline_.capacity.mtp || !sequence.drafter) return 0;
  const uint32_t final_length = sequence.final_length(pipeline_.context_tokens);
  const uint32_t left = final_length - std::min(end + 2, final_length);
  return guesses_that_pay(sequence, 0, std::min(pipeline_.capacity.draft_tokens, left),
                          pipeline_.draft_costs.head_guess);
}

// Masks take work, so they are made only for the guesses that it would send while the first is on
// its way.
std::vector<Token> DraftPolicy::guesses_to_mask(const Sequence& sequence) const {
  std::vector<Token> guesses;
  if (!sequence.drafter) return guesses;
  const uint32_t piece = piece_guesses(sequence, 0);
  const uint32_t rows = piece == 0 ? 1 : (piece + 1) * pieces_;
  const uint32_t count = std::min(rows - 1, usable_guesses(sequence));
  for (uint32_t index = 0; index < count; ++index) {
    guesses.push_back(sequence.drafter->guess(sequence.tokens, index));
  }
  return guesses;
}

// The last token of a sequence is never sent, and so neither is one that would end it.
uint32_t DraftPolicy::usable_guesses(const Sequence& sequence) const {
  if (!sequence.drafter || sequence.has_outgrown(pipeline_.context_tokens)) return 0;
  uint32_t most =
      std::min({sequence.drafter->guesses(), pipeline_.capacity.draft_tokens,
                sequence.final_length(pipeline_.context_tokens) - 1 - sequence.length()});
  if (!sequence.masks.empty()) {
    most = std::min(most, static_cast<uint32_t>(sequence.masks.size() - 1));
  }
  const std::vector<Token>& ends = sequence.request.end_tokens;
  uint32_t count = 0;
  while (count < most &&
         std::ranges::count(ends, sequence.drafter->guess(sequence.tokens, count)) == 0) {
    ++count;
  }
  return count;
}

// How many guesses from `first` on go in one piece with the row before them.
uint32_t DraftPolicy::piece_guesses(const Sequence& sequence, uint32_t first) const {
  const uint32_t piece_rows = ceil_div(pipeline_.capacity.draft_tokens + 1, pieces_);
  const uint32_t most = std::min(piece_rows - 1, usable_guesses(sequence) - first);
  return guesses_that_pay(sequence, first, most, /*making_cost=*/0);
}

// How many guesses from `first` on, up to `most`, give the most tokens for the time. One more helps
// if it yields tokens at a better rate than the step does without it. The more streams share the
// weights' pass, the better that rate is already. Times are in units of a step of one row.
uint32_t DraftPolicy::guesses_that_pay(const Sequence& sequence, uint32_t first, uint32_t most,
                                       double making_cost) const {
  const DraftRules& rules = pipeline_.draft_rules;
  const double row_cost = pipeline_.draft_costs.row_at(sequence.length());
  const double guess_cost = row_cost + making_cost;
  double time = (1 + (streams_per_step_ - 1) * row_cost) / streams_per_step_;
  double tokens = 1;
  double reach = 1;  // the chance that all the guesses so far are right
  uint32_t count = 0;
  for (; count < most; ++count) {
    const double chance = sequence.drafter->chance(first + count);
    reach *= chance;
    const bool pays = reach * time >= kMargin * guess_cost * tokens;
    if (chance < rules.least_chance || !(pays || first + count < rules.least_tokens)) break;
    tokens += reach;
    time += guess_cost;
  }
  return count;
}

}  // namespace shoal
