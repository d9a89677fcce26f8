#include "engine/quant/encode/codebook_search.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "engine/base/error.h"
#include "engine/base/widest_vectors.h"

namespace shoal::encoding {
namespace {

template <int kRun>
[[gnu::always_inline]] inline void sum_run(const Codebook& codebook, Group run,
                                           float* __restrict products, float* __restrict norms) {
  std::array<float, kRun> importance, twice_weighted;
  for (int i = 0; i < kRun; ++i) {
    importance[i] = run.importance[i];
    twice_weighted[i] = 2 * run.importance[i] * run.values[i];
  }
  const size_t entries = codebook.entries;
  const float* magnitudes = codebook.magnitudes;
  for (size_t entry = 0; entry < entries; ++entry) {
    float product = 0;
    float norm = 0;
#pragma GCC unroll 8
    for (int i = 0; i < kRun; ++i) {
      const float magnitude = magnitudes[i * entries + entry];
      product += twice_weighted[i] * magnitude;
      norm += importance[i] * magnitude * magnitude;
    }
    products[entry] = product;
    norms[entry] = norm;
  }
}

SHOAL_WIDEST_VECTORS void sum_entries(const Codebook& codebook, Group run, float* products,
                                      float* norms) {
  if (codebook.run == 4) return sum_run<4>(codebook, run, products, norms);
  sum_run<8>(codebook, run, products, norms);
}

// Positive floats are in the order of their bits. With an entry's number in place of its error's
// lowest bits, one minimum of integers finds both.
SHOAL_WIDEST_VECTORS int32_t least_error_and_entry(const float* products, const float* norms,
                                                   int32_t entries, float square, float scale) {
  int32_t least = std::numeric_limits<int32_t>::max();
  for (int32_t entry = 0; entry < entries; ++entry) {
    const float error = square + scale * (scale * norms[entry] - products[entry]);
    least = std::min(least, (std::bit_cast<int32_t>(error) & -entries) | entry);
  }
  return least;
}

}  // namespace

CodebookSearch::CodebookSearch(const Codebook& codebook, Group magnitudes)
    : runs_(magnitudes.size() / codebook.run), entries_(codebook.entries) {
  invariant(runs_ * entries_ <= kMostSums, "a group's sums fit");
  for (size_t index = 0; index < runs_; ++index) {
    const Group run = magnitudes.part(index, codebook.run);
    for (size_t i = 0; i < run.size(); ++i) {
      squares_[index] += run.importance[i] * run.values[i] * run.values[i];
    }
    sum_entries(codebook, run, &products_[index * entries_], &norms_[index * entries_]);
  }
}

CodebookSearch::Choice CodebookSearch::best_at(float scale) const {
  const auto entries = static_cast<int32_t>(entries_);
  Choice choice;
  for (size_t run = 0; run < runs_; ++run) {
    const int32_t least = least_error_and_entry(&products_[run * entries_], &norms_[run * entries_],
                                                entries, squares_[run], scale);
    choice.entries[run] = static_cast<uint16_t>(least & (entries - 1));
    choice.error += std::bit_cast<float>(least & -entries);
  }
  return choice;
}

}  // namespace shoal::encoding
