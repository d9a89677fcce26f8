#include "coordinator/scheduler/draft_costs.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace shoal {
namespace {

StepSeconds between(const StepSeconds& one, const StepSeconds& other, double part) {
  return {std::lerp(one.latency, other.latency, part),
          std::lerp(one.before_last, other.before_last, part),
          std::lerp(one.last, other.last, part)};
}

GuesserSeconds between(const GuesserSeconds& one, const GuesserSeconds& other, double part) {
  return {std::lerp(one.first, other.first, part), std::lerp(one.next, other.next, part),
          std::lerp(one.standing, other.standing, part), std::lerp(one.logits, other.logits, part)};
}

template <typename Seconds>
Seconds look_up(const std::array<Seconds, DraftCosts::kSizes>& table, uint32_t rows) {
  const size_t size = std::min<size_t>(std::bit_width(rows) - 1, table.size() - 2);
  const double beyond = std::ldexp(rows, -static_cast<int>(size)) - 1;
  return between(table.at(size), table.at(size + 1), beyond);
}

}  // namespace

StepSeconds DraftCosts::step(uint32_t rows, uint32_t depth) const {
  return between(look_up(shallow, rows), look_up(deep, rows), static_cast<double>(depth) / kDeep);
}

GuesserSeconds DraftCosts::guesser(uint32_t sequences) const {
  return look_up(guessers, sequences);
}

}  // namespace shoal
