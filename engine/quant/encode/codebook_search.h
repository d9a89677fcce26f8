// Finding the entries of a codebook that lie closest to the magnitudes of a group of weights.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/quant/encode/group.h"

namespace shoal::encoding {

// One of the grids of codebooks.h, laid out for a search. An entry stands for a *run* of weights.
struct Codebook {
  size_t run = 0;
  size_t entries = 0;                 // a power of two
  const float* magnitudes = nullptr;  // each entry's first, then each one's second, and so on
  float largest = 0;
  float mean_square = 0;

  float magnitude(size_t entry, size_t place) const { return magnitudes[place * entries + entry]; }
};

// With importance m and magnitudes x, an entry e at scale s has the error
//   Σ m·x² − 2s·Σ m·x·e + s²·Σ m·e².
// The sums do not depend on the scale. So they are made once for every entry, and each scale that
// is tried then finds the very best entries in one short pass.
class CodebookSearch {
 public:
  static constexpr size_t kMostRuns = 8;

  struct Choice {
    float error = 0;
    std::array<uint16_t, kMostRuns> entries{};  // for each run
  };

  // Of 16 or 32 values. One that is negative is to be stored with the wrong sign.
  CodebookSearch(const Codebook& codebook, Group magnitudes);

  Choice best_at(float scale) const;

 private:
  // No type has more runs in a group times entries.
  static constexpr size_t kMostSums = 4096;

  size_t runs_;
  size_t entries_;
  std::array<float, kMostRuns> squares_{};
  alignas(64) std::array<float, kMostSums> products_, norms_;
};

}  // namespace shoal::encoding
