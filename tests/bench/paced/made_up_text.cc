#include "tests/bench/paced/made_up_text.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

namespace shoal::paced {
namespace {

enum class Purpose : uint8_t { kText, kHit, kMiss };

// In [0, 1), and always the same for the same arguments.
double lot(Purpose purpose, Token first, uint32_t position) {
  std::seed_seq seeds{static_cast<uint32_t>(purpose), static_cast<uint32_t>(first), position};
  // A single word is so little mixed that one text's guesses may all be right, and another's 75%.
  uint32_t bits[4] = {};
  seeds.generate(std::begin(bits), std::end(bits));
  return bits[3] * 0x1p-32;
}

// Zipf's law within each of three bands of ids, which have English's shares of a text in Qwen's
// vocabulary. Its head is flattened, or the commonest tokens would make phrases by chance.
Token token_for(double lot, uint32_t vocabulary) {
  struct Knot {
    double share, id;
  };
  constexpr Knot kKnots[] = {{0, 0}, {0.93, 32768}, {0.99, 98304}, {1, 248320}};
  constexpr double kFlatHead = 100;
  const Knot* high = std::ranges::upper_bound(kKnots, lot, {}, &Knot::share);
  const Knot* low = high - 1;
  const double part = (lot - low->share) / (high->share - low->share);
  const double growth = (high->id + kFlatHead) / (low->id + kFlatHead);
  const double id = (low->id + kFlatHead) * std::pow(growth, part) - kFlatHead;
  return static_cast<Token>(id / std::end(kKnots)[-1].id * vocabulary);
}

}  // namespace

MadeUpText::MadeUpText(uint32_t vocabulary, std::vector<double> hit_rates)
    : vocabulary_(vocabulary), hit_rates_(std::move(hit_rates)) {}

void MadeUpText::note_beginnings(const Batch& batch) {
  for (uint32_t row = 0; const Segment& segment : batch.segments) {
    if (segment.position == 0) by_slot_[segment.slot] = {.first = batch.tokens[row]};
    row += segment.length;
  }
}

std::vector<Token> MadeUpText::next_tokens(const Batch& batch) {
  std::vector<Token> tokens;
  uint32_t end_row = 0;
  for (const Segment& segment : batch.segments) {
    Sequence& sequence = by_slot_[segment.slot];
    end_row += segment.length;
    bool is_true = true;
    for (uint32_t back = segment.outputs; back != 0; --back) {
      const uint32_t position = segment.end() - back;
      if (back < segment.outputs && batch.tokens[end_row - back] != tokens.back()) is_true = false;
      if (is_true) sequence.last_true_row = position;
      tokens.push_back(token_at(sequence, position + 1));
    }
  }
  return tokens;
}

// One lot serves every depth, so a token that a first guess misses is missed from farther off too.
std::vector<Token> MadeUpText::guesses(const Batch& batch, uint32_t candidates) {
  std::vector<Token> tokens;
  for (const Segment& segment : batch.segments) {
    const Sequence& sequence = by_slot_[segment.slot];
    for (uint32_t row = segment.end() - segment.outputs; row < segment.end(); ++row) {
      const size_t depth = std::clamp<size_t>(row - sequence.last_true_row, 1, hit_rates_.size());
      const uint32_t position = row + 1;
      const Token truth = token_at(sequence, position);
      const bool hits = std::cmp_less(truth, candidates) &&
                        lot(Purpose::kHit, sequence.first, position) < hit_rates_[depth - 1];
      const Token other = token_for(lot(Purpose::kMiss, sequence.first, position), candidates - 1);
      tokens.push_back(hits ? truth : other + (other >= truth ? 1 : 0));
    }
  }
  return tokens;
}

std::vector<Token> MadeUpText::token_and_guess(const Batch& batch) {
  const Segment& segment = batch.segments.front();
  Sequence& sequence = by_slot_[segment.slot];
  sequence.last_true_row = segment.position - 1;
  return {token_at(sequence, segment.position), guesses(batch, vocabulary_).front()};
}

Token MadeUpText::token_at(const Sequence& sequence, uint32_t position) const {
  return token_for(lot(Purpose::kText, sequence.first, position), vocabulary_);
}

}  // namespace shoal::paced
