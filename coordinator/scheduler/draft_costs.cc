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

}  // namespace

StepSeconds DraftCosts::step(uint32_t rows, uint32_t depth) const {
  const size_t size = std::min<size_t>(std::bit_width(rows) - 1, shallow.size() - 2);
  const double beyond = std::ldexp(rows, -static_cast<int>(size)) - 1;
  return between(between(shallow.at(size), shallow.at(size + 1), beyond),
                 between(deep.at(size), deep.at(size + 1), beyond),
                 static_cast<double>(depth) / kDeep);
}

}  // namespace shoal
