#include "engine/quant/encode/grid_search.h"

#include <algorithm>

#include "engine/base/widest_vectors.h"
#include "engine/quant/blocks/codebooks.h"

namespace shoal::encoding {
namespace {

constexpr size_t kLanes = 16;

[[gnu::always_inline]] inline float inverse(float step) { return step == 0 ? 0 : 1 / step; }

[[gnu::always_inline]] inline float nearest_even_level(float place, Levels levels) {
  constexpr float kNoFraction = 0x1.8p23F;
  place = place > levels.lowest ? place : levels.lowest;
  place = place < levels.highest ? place : levels.highest;
  return place + kNoFraction - kNoFraction;
}

constexpr float border_below(int code) { return (kIq4Levels[code - 1] + kIq4Levels[code]) / 2.0F; }

// A sum, since compilers turn a chain of choices into branches.
[[gnu::always_inline]] inline float nearest_uneven_level(float place) {
  int level = kIq4Levels[0];
#pragma GCC unroll 16
  for (int code = 1; code < 16; ++code) {
    level +=
        -static_cast<int>(place > border_below(code)) & (kIq4Levels[code] - kIq4Levels[code - 1]);
  }
  return static_cast<float>(level);
}

template <int kSize, bool kIsEven>
[[gnu::always_inline]] inline void measure(Group group, Levels levels, const float* steps,
                                           const float* origins, float* __restrict errors) {
  for (size_t lane = 0; lane < kLanes; ++lane) {
    const float per_step = inverse(steps[lane]);
    float sum = 0;
#pragma GCC unroll 32
    for (int i = 0; i < kSize; ++i) {
      const float offset = group.values.data()[i] - origins[lane];
      const float level = kIsEven ? nearest_even_level(offset * per_step, levels)
                                  : nearest_uneven_level(offset * per_step);
      const float error = offset - level * steps[lane];
      sum += group.importance.data()[i] * error * error;
    }
    errors[lane] = sum;
  }
}

// Of kLanes grids.
SHOAL_WIDEST_VECTORS void measure_grids(Group group, Levels levels, const float* steps,
                                        const float* origins, float* errors) {
  if (!levels.is_even) return measure<32, false>(group, levels, steps, origins, errors);
  if (group.size() == 16) return measure<16, true>(group, levels, steps, origins, errors);
  measure<32, true>(group, levels, steps, origins, errors);
}

SHOAL_WIDEST_VECTORS void find_codes(const float* values, size_t count, Levels levels, Grid grid,
                                     int* __restrict codes) {
  const float per_step = inverse(grid.step);
  if (levels.is_even) {
    for (size_t i = 0; i < count; ++i) {
      const float level = nearest_even_level((values[i] - grid.origin) * per_step, levels);
      codes[i] = static_cast<int>(level - levels.lowest);
    }
    return;
  }
  for (size_t i = 0; i < count; ++i) {
    int borders_below = 0;
#pragma GCC unroll 16
    for (int code = 1; code < 16; ++code)
      borders_below += values[i] * per_step > border_below(code);
    codes[i] = borders_below;
  }
}

}  // namespace

void GridSearch::judge_waiting() {
  for (size_t spare = waiting_; spare % kLanes != 0; ++spare) steps_[spare] = origins_[spare] = 0;
  alignas(64) std::array<float, kMostWaiting> errors;
  for (size_t first = 0; first < waiting_; first += kLanes) {
    measure_grids(group_, levels_, &steps_[first], &origins_[first], &errors[first]);
  }
  const auto end = errors.begin() + static_cast<ptrdiff_t>(waiting_);
  // Picking the least and then finding it takes no branch that is hard to foresee.
  float least = least_error_;
  for (auto error = errors.begin(); error != end; ++error) least = std::min(least, *error);
  if (least < least_error_) {
    const size_t at = std::find(errors.begin(), end, least) - errors.begin();
    least_error_ = least;
    best_ = {steps_[at], origins_[at], scales_[at], mins_[at]};
  }
  waiting_ = 0;
}

Grid GridSearch::finish(std::span<uint8_t> codes) {
  judge_waiting();
  std::array<int, 32> wide;
  find_codes(group_.values.data(), group_.size(), levels_, best_, wide.data());
  std::copy_n(wide.begin(), group_.size(), codes.begin());
  return best_;
}

}  // namespace shoal::encoding
