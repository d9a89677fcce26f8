// Finding the levels that lie closest to a group of 16 or 32 weights.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "engine/quant/encode/group.h"

namespace shoal::encoding {

// What a type's codes stand for, from code zero up: whole numbers, or else kIq4Levels.
struct Levels {
  float lowest = 0;
  float highest = 0;
  bool is_even = true;
};

// Levels at origin + step * level. A block would store it as `scale` and `min`.
struct Grid {
  float step = 0;
  float origin = 0;
  int scale = 0;
  int min = 0;
};

// The squared error is jagged in the step and the origin, with a minimum wherever many weights
// happen to fall near levels. So nothing is solved for: callers try every grid that their block
// can store near the one that spans the weights. Borrows the group.
class GridSearch {
 public:
  GridSearch(Group group, Levels levels) : group_(group), levels_(levels) {}

  void consider(const Grid& grid) {
    if (waiting_ == kMostWaiting) judge_waiting();
    steps_[waiting_] = grid.step;
    origins_[waiting_] = grid.origin;
    scales_[waiting_] = grid.scale;
    mins_[waiting_++] = grid.min;
  }

  // The best grid, with each weight's code in it.
  Grid finish(std::span<uint8_t> codes);

 private:
  // Grids are judged together, each in a lane of its own. No sum crosses lanes, so every processor
  // writes the same file.
  static constexpr size_t kMostWaiting = 128;

  void judge_waiting();

  Group group_;
  Levels levels_;
  size_t waiting_ = 0;
  alignas(64) std::array<float, kMostWaiting> steps_, origins_;
  std::array<int, kMostWaiting> scales_, mins_;
  float least_error_ = std::numeric_limits<float>::infinity();
  Grid best_;
};

}  // namespace shoal::encoding
