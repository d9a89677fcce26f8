#include "coordinator/scheduler/draft_policy.h"

#include <algorithm>

namespace shoal {
namespace {

// Odds are learned only from guesses that are made. So once in this many tokens of a step's streams
// the guesser makes one though none pays, and a sequence finds out that its text has become easier.
constexpr uint32_t kTokensBetweenTrials = 48;

}  // namespace

DraftPolicy::DraftPolicy(const Pipeline& pipeline, uint32_t streams)
    : pipeline_(pipeline), streams_(std::max(streams, 1U)) {}

uint32_t DraftPolicy::guesses_to_send(const Sequence& sequence) const {
  const uint32_t usable = usable_guesses(sequence);
  if (usable == 0) return 0;
  const DraftShape shape = shape_to_send(sequence);
  const uint32_t before = sequence.sent() + 1 - sequence.length();  // up to the piece's first row
  return std::min(shape.rows - 1, std::min(usable, shape.guesses()) - before);
}

bool DraftPolicy::should_run_ahead(const Sequence& sequence) const {
  const uint32_t in_flight = sequence.guesses_in_flight();
  if (pipeline_.stages < 2 * streams_ || in_flight >= usable_guesses(sequence)) return false;
  const DraftShape shape = shape_to_send(sequence);
  return shape.pieces > 1 && in_flight < shape.guesses();
}

GuessOrder DraftPolicy::guess_order(const Sequence& sequence, uint32_t end) const {
  const Capacity& capacity = pipeline_.capacity;
  if (!capacity.has_guesser() || !sequence.drafter || end < sequence.length()) return {};
  const uint32_t interval = kTokensBetweenTrials * pipeline_.streams_in_step(streams_);
  const bool is_trial = sequence.drafter->tokens_since_guesser() >= interval;
  // The segment's last row draws a token, and a sequence's last token is never sent. That leaves
  // two tokens fewer to guess than there are from `end` on.
  const uint32_t final_length = sequence.final_length(pipeline_.context_tokens);
  const uint32_t left = final_length - std::min(end + 2, final_length);
  const DraftShape shape = shape_for_guesser(sequence);
  const uint32_t wanted = std::max(shape.guesses(), is_trial ? 1U : 0U);
  GuessOrder order{std::min({wanted, left, capacity.draft_tokens}),
                   sequence.drafter->vocabulary_use().worth_guessing(pipeline_.draft_costs)};
  if (shape.pieces > 1 && sequence.takes_late_guesses()) order.urgent = shape.rows - 1;
  order.ahead = shape.guesses_ahead;
  return order;
}

// Masks take work, so they are made only for the guesses that it would send while the first is on
// its way.
std::vector<Token> DraftPolicy::guesses_to_mask(const Sequence& sequence) const {
  const uint32_t usable = usable_guesses(sequence);
  if (usable == 0) return {};
  const std::span<const Token> guesses =
      sequence.drafter->guesses().first(std::min(usable, shape_to_send(sequence).guesses()));
  return {guesses.begin(), guesses.end()};
}

// With no guesses if they would not pay, or if copies, which cost nothing to make, do better.
DraftShape DraftPolicy::shape_for_guesser(const Sequence& sequence) const {
  const Capacity& capacity = pipeline_.capacity;
  if (!capacity.has_guesser()) return {};
  const Drafter& drafter = *sequence.drafter;
  // In a full pipeline every step goes at the pace of the longest. So streams go by the odds that
  // they share, and their drafts come out alike.
  const bool is_full = pipeline_.stages > 1 && streams_ >= pipeline_.stages;
  const ChainOdds& odds = is_full ? drafter.shared_odds() : drafter.own_odds();
  const std::vector<double> chances = odds.first(capacity.draft_tokens);
  DraftSetting guessing = setting_of(sequence, chances);
  guessing.making = drafter.vocabulary_use().guesser_seconds(pipeline_.draft_costs,
                                                             pipeline_.streams_in_step(streams_));
  const uint32_t least = pipeline_.draft_rules.least_tokens;
  const DraftShape shape = best_shape(guessing, least);
  if (least != 0 || shape.guesses() == 0) return shape;

  const std::vector<double> copy_chances = drafter.chances_of_copies(capacity.draft_tokens);
  const DraftSetting copying = setting_of(sequence, copy_chances);
  const bool copies_win =
      tokens_per_second(copying, best_shape(copying)) > tokens_per_second(guessing, shape);
  return copies_win ? DraftShape{} : shape;
}

// What the guesser is asked for is sent. Any guesses beyond those cost only their rows.
DraftShape DraftPolicy::shape_to_send(const Sequence& sequence) const {
  const DraftShape asked = shape_for_guesser(sequence);
  const DraftSetting at_hand = setting_of(sequence, sequence.drafter->chances());
  if (at_hand.chances.size() <= asked.guesses()) return asked;
  return best_shape(at_hand, std::max(asked.guesses(), pipeline_.draft_rules.least_tokens));
}

DraftSetting DraftPolicy::setting_of(const Sequence& sequence,
                                     std::span<const double> chances) const {
  chances = chances.first(std::min<size_t>(chances.size(), pipeline_.most_guesses(streams_)));
  const auto too_unlikely = std::ranges::find_if(
      chances, [&](double chance) { return chance < pipeline_.draft_rules.least_chance; });
  return {.costs = pipeline_.draft_costs,
          .stages = pipeline_.stages,
          .streams = streams_,
          .depth = sequence.length(),
          .chances = {chances.begin(), too_unlikely},
          .answers_early = sequence.takes_late_guesses()};
}

// The last token of a sequence is never sent, and so neither is one that would end it.
uint32_t DraftPolicy::usable_guesses(const Sequence& sequence) const {
  if (!sequence.drafter || sequence.has_outgrown(pipeline_.context_tokens)) return 0;
  const std::span<const Token> guesses = sequence.drafter->guesses();
  const size_t likely = setting_of(sequence, sequence.drafter->chances()).chances.size();
  uint32_t most = std::min(static_cast<uint32_t>(likely),
                           sequence.final_length(pipeline_.context_tokens) - 1 - sequence.length());
  if (!sequence.masks.empty()) {
    most = std::min(most, static_cast<uint32_t>(sequence.masks.size() - 1));
  }
  const auto ending = std::ranges::find_first_of(guesses.first(most), sequence.request.end_tokens);
  return static_cast<uint32_t>(ending - guesses.begin());
}

}  // namespace shoal
