#include "coordinator/scheduler/drafter.h"

#include <algorithm>

#include "coordinator/scheduler/prefix_cache.h"

namespace shoal {

Drafter::Drafter(const Pipeline& pipeline, uint32_t vocabulary, DraftOdds& inherited)
    : most_guesses_(pipeline.capacity.draft_tokens),
      odds_(inherited),
      inherited_(inherited),
      vocabulary_use_(vocabulary) {
  if (pipeline.draft_rules.copies) copier_.emplace(pipeline.draft_rules.least_match);
  odds_.copies.reopen();
  odds_.guesser.reopen();
  odds_.sequences = 1;
  ++inherited_.sequences;
}

Drafter::~Drafter() { --inherited_.sequences; }

Drafter::Outcome Drafter::observe(std::span<const Token> tokens,
                                  std::span<const Token> from_guesser, uint32_t in_flight) {
  const bool guessed = !guesses_.empty() && guesses_.front() == tokens.back();
  judge_sources(tokens);
  vocabulary_use_.observe(tokens.back());
  if (!from_guesser.empty()) adopt(from_guesser);

  std::vector<Token> before;
  if (guessed) {
    before.assign(guesses_.begin() + 1, guesses_.end());
    guesses_.erase(guesses_.begin());
    chances_.erase(chances_.begin());
  }
  revise(tokens, guessed && in_flight != 0 ? in_flight - 1 : 0);
  return {guessed, common_length(before, guesses_)};
}

void Drafter::add_late_guesses(std::span<const Token> tokens, std::span<const Token> from_guesser,
                               uint32_t in_flight) {
  adopt(from_guesser);
  revise(tokens, in_flight);
}

std::vector<double> Drafter::chances_of_copies(uint32_t most) const {
  std::vector<double> chances;
  if (!copier_ || copier_->matched() == 0) return chances;
  for (uint32_t index = 0; index < most; ++index) chances.push_back(chance_of_copy(index));
  return chances;
}

void Drafter::judge_sources(std::span<const Token> tokens) {
  const uint32_t matched = copier_ ? copier_->matched() : 0;
  const bool copied = copier_ && copier_->observe(tokens);
  const bool foreseen = !made_.empty() && made_.front().token == tokens.back();
  for (DraftOdds* odds : {&odds_, &inherited_}) {
    ++odds->tokens_since_guesser;
    odds->copies.fade(odds->sequences);
    odds->guesser.fade(odds->sequences);
    if (matched != 0) odds->copies.record(matched, copied);
    if (!made_.empty()) odds->guesser.record(made_.front().place, foreseen);
  }
  made_.erase(made_.begin(), foreseen ? made_.begin() + 1 : made_.end());
}

// The guesser repeats those of its guesses that stand, which are no likelier for that.
void Drafter::adopt(std::span<const Token> from_guesser) {
  odds_.tokens_since_guesser = inherited_.tokens_since_guesser = 0;
  const auto fresh = std::ranges::mismatch(made_, from_guesser, {}, &Made::token).in1;
  made_.erase(fresh, made_.end());
  for (const Token token : from_guesser.subspan(made_.size())) {
    made_.push_back({token, static_cast<uint32_t>(made_.size())});
  }
}

// Makes anew all but the guesses in flight. A source has something to add only while it agrees with
// all the guesses so far.
void Drafter::revise(std::span<const Token> tokens, uint32_t in_flight) {
  guesses_.resize(in_flight);
  chances_.resize(in_flight);
  bool guesser_agrees = true;
  bool copy_agrees = copier_ && copier_->matched() != 0;
  for (uint32_t index = 0; index < most_guesses_; ++index) {
    guesser_agrees &= index < made_.size();
    if (index == guesses_.size()) {
      if (!guesser_agrees && !copy_agrees) return;
      guesses_.push_back(guesser_agrees ? made_[index].token : copier_->guess(tokens, index));
      chances_.push_back(0);
    }
    guesser_agrees = guesser_agrees && made_[index].token == guesses_[index];
    copy_agrees = copy_agrees && copier_->guess(tokens, index) == guesses_[index];
    if (!guesser_agrees && !copy_agrees) continue;
    chances_[index] = std::max(guesser_agrees ? odds_.guesser.of(made_[index].place) : 0,
                               copy_agrees ? chance_of_copy(index) : 0);
  }
}

double Drafter::chance_of_copy(uint32_t index) const {
  return odds_.copies.of(copier_->matched() + index);
}

}  // namespace shoal
