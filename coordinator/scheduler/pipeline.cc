#include "coordinator/scheduler/pipeline.h"

#include <algorithm>
#include <cmath>

namespace shoal {
namespace {

// Matrix kernels work on tiles of this many tokens.
constexpr uint32_t kTileTokens = 8;

// Beside streams, a chunk takes about as long as three passes over the weights, so that prefill
// keeps two thirds of its speed.
constexpr double kOverheadsBesideStreams = 2;
constexpr double kLeastWorkBesideStreams = 32;

// A prompt may pass a whole number of chunks by this part of one, rather than take another.
constexpr double kOverrun = 0.25;

constexpr double kLeastTaper = 0.01;
constexpr double kLeastTaperedSteps = 3;

double even_steps(const Pipeline& pipeline, double total_work) {
  return std::round(std::sqrt((pipeline.stages - 1) * total_work / pipeline.costs.overhead));
}

}  // namespace

double ChunkCosts::work(uint32_t first, uint32_t end) const {
  const double mean_depth = (static_cast<double>(first) + end) / 2;
  return (end - first) * (1 + mean_depth / doubling_depth);
}

double ChunkCosts::tokens_for(uint32_t first, double work) const {
  // The positive root of work(first, first + n) = work.
  const double per_token = 1 + first / doubling_depth;
  const double root = std::sqrt(per_token * per_token + 2 * work / doubling_depth);
  return 2 * work / (per_token + root);
}

uint32_t Pipeline::most_guesses(uint32_t streams) const {
  const uint32_t pieces = std::max(1U, stages / streams);
  const uint32_t rows = std::max(1U, capacity.step_outputs / streams_in_step(streams));
  return std::min(capacity.draft_tokens, pieces * rows - 1);
}

// Chunks leave a pipeline after the sum of their times on one stage, plus the longest one's on each
// of the others. So they should take equal times, which makes later ones shorter, and n of them end
// at (n + stages - 1) * (total / n + overhead). This is its minimum.
//
// But where later stages are quicker, they keep up with chunks that shrink by as much, and only the
// last chunk's time in them is added. Then a chunk has the last one's work, `last`, and `taper` of
// all that is left. That makes log(1 + taper * total / last) / taper chunks, and the sum of their
// overheads and (stages - 1) * last is least at the root of a quadratic.
double Pipeline::step_work(double total_work, double work_left, uint32_t depth) const {
  if (!tapers(total_work, depth)) return total_work / std::max(even_steps(*this, total_work), 1.0);
  const double taper = costs.taper_at(depth);
  const double half = taper * total_work / 2;
  const double last = std::sqrt(half * half + costs.overhead * total_work / (stages - 1)) - half;
  return last + taper * work_left;
}

bool Pipeline::tapers(double total_work, uint32_t depth) const {
  return costs.taper_at(depth) >= kLeastTaper &&
         even_steps(*this, total_work) >= kLeastTaperedSteps;
}

double Pipeline::step_work_beside_streams() const {
  return std::max(kLeastWorkBesideStreams, kOverheadsBesideStreams * costs.overhead);
}

uint32_t Pipeline::chunk_tokens(uint32_t first, uint32_t end, double most_work,
                                uint32_t most_tokens) const {
  const double work = costs.work(first, end);
  const double chunks = std::ceil(work / most_work - kOverrun);
  if (chunks <= 1) return std::min(end - first, most_tokens);
  const double tiles = std::round(costs.tokens_for(first, work / chunks) / kTileTokens);
  return std::min(
      {std::max(1U, static_cast<uint32_t>(tiles)) * kTileTokens, end - first, most_tokens});
}

}  // namespace shoal
