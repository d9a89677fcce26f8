// The ways in which a tensor split can cut a block.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "engine/base/numbers.h"

namespace shoal {

// A row of like units, such as heads or hidden values, whose results add up. So each partner can
// take a range of them. All blocks that name the same axis are cut alike.
struct Axis {
  std::string_view name;
  uint32_t size = 0;
  uint32_t grain = 1;  // a cut at a multiple of this divides no block of quantized weights
  // So many neighbours share some weights and memory. A range is of whole groups or lies in one,
  // and then its holder has a copy of what they share.
  uint32_t group = 1;
  // The axis that it runs beside between two all-reduces, if any, and how many of its own units
  // take as long as one of that axis.
  std::string_view beside;
  uint32_t cost_beside = 0;
};

// A range of each axis, by name.
using Cuts = std::map<std::string, Range, std::less<>>;

// Empty if there is no such axis.
inline Range range_on(const Cuts& cuts, std::string_view axis) {
  const auto found = cuts.find(axis);
  return found == cuts.end() ? Range{} : found->second;
}

}  // namespace shoal
