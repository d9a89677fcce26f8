#include "engine/backend/observer.h"

#include <algorithm>
#include <bit>

namespace shoal {

void rounding_remainders(std::span<const float> values, size_t block, std::span<float> remainders) {
  constexpr float kNoFraction = 0x1.8p23F;
  for (size_t first = 0; first < values.size(); first += block) {
    const size_t end = std::min(first + block, values.size());
    // Magnitudes are in the order of their bits, and a maximum of integers vectorises.
    int32_t bits = 0;
    for (size_t i = first; i < end; ++i) {
      bits = std::max(bits, std::bit_cast<int32_t>(values[i]) & INT32_MAX);
    }
    const auto largest = std::bit_cast<float>(bits);
    const float step = largest / 127;
    const float per_step = largest > 1e-30F ? 127 / largest : 0;
    for (size_t i = first; i < end; ++i) {
      remainders[i] = values[i] - (values[i] * per_step + kNoFraction - kNoFraction) * step;
    }
  }
}

}  // namespace shoal
