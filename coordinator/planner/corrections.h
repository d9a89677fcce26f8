// How a worker's steps differ from what its survey foretells.
#pragma once

#include <array>

namespace shoal {

// Each is a factor on the time of one part of a step.
struct Corrections {
  double reading = 1;          // weights and state
  double crowding = 1;         // on top of that, while its machine's other workers are busy too
  double further_experts = 1;  // on top of that, for the experts that only later tokens pick
  double all_experts = 1;      // in place of that, as a step comes to pick them all
  double few_rows = 1;   // the arithmetic of a matrix's first few rows, which reading may hide
  double many_rows = 1;  // all other arithmetic that does not grow with depth
  double attention = 1;  // what does
  double exchange = 1;   // with partners and expert hosts
  double travel = 1;     // the hops of a step that ends at this worker
  double step = 1;       // the handling of any step
  double sampling = 1;
  double guessing = 1;      // a guesser's layers, on top of the above
  double guess_logits = 1;  // and its logits

  bool operator==(const Corrections&) const = default;
};

struct CorrectionKind {
  const char* name;
  double Corrections::* factor;
  // Its standard deviation before any step has run. A survey measures rates, so those are near. The
  // small fixed costs are only assumed, and may be many times as large.
  double doubt;
  double least = 0.1;
};

inline constexpr auto kCorrectionKinds = std::to_array<CorrectionKind>({
    {"reading", &Corrections::reading, 0.3},
    {"crowding", &Corrections::crowding, 0.3, 1},
    {"further_experts", &Corrections::further_experts, 0.3},
    {"all_experts", &Corrections::all_experts, 0.4},
    {"few_rows", &Corrections::few_rows, 0.7},
    {"many_rows", &Corrections::many_rows, 0.3},
    {"attention", &Corrections::attention, 0.4},
    {"exchange", &Corrections::exchange, 1},
    {"travel", &Corrections::travel, 3},
    {"step", &Corrections::step, 10},
    {"sampling", &Corrections::sampling, 5},
    {"guessing", &Corrections::guessing, 0.5},
    {"guess_logits", &Corrections::guess_logits, 0.5},
});

}  // namespace shoal
