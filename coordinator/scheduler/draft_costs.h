// What drafts cost in a plan, in seconds.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

namespace shoal {

// Of a step in which every row yields logits.
struct StepSeconds {
  double latency = 0;      // from the coordinator, through every stage, and back
  double before_last = 0;  // the slowest stage or link but the last stage
  double last = 0;         // the last stage, if it is asked for no guesses
};

// What guesses add to the last stage's time. A step's sequences make theirs together.
struct GuesserSeconds {
  double first = 0;     // a step's first new guess, without its logits
  double next = 0;      // each further one
  double standing = 0;  // each earlier guess that the new ones go on from
  double logits = 0;    // of one guess, over the whole vocabulary

  // Of `fresh` new guesses, which go on from so many `earlier` ones.
  double of(double earlier, double fresh) const {
    return fresh == 0 ? 0 : earlier * standing + first + (fresh - 1) * next + fresh * logits;
  }
};

struct DraftCosts {
  static constexpr uint32_t kDeep = 32768;
  // Tables are for 1, 2, 4 and so on rows. A row's cost is not constant: in a MoE later rows find
  // more of their experts read already, and in any model arithmetic at last outweighs the reading.
  static constexpr uint32_t kSizes = 10;

  std::array<StepSeconds, kSizes> shallow;  // at the start of a sequence
  std::array<StepSeconds, kSizes> deep;     // after `kDeep` tokens
  // How much longer a step takes while all stages are at work, where workers share their memory.
  double crowding = 1;
  std::array<GuesserSeconds, kSizes> guessers;  // with a row for each sequence
  // What a guess's logits add to the model's own, if the guesser can guess ahead.
  std::optional<double> shared_logits;

  StepSeconds step(uint32_t rows, uint32_t depth) const;
  GuesserSeconds guesser(uint32_t sequences) const;
  // What a second row adds to a step of one, as a part of it.
  double second_row() const { return shallow[1].latency / shallow[0].latency - 1; }
};

}  // namespace shoal
