#include "coordinator/planner/correction_fit.h"

#include <algorithm>
#include <cmath>

namespace shoal::planning {
namespace {

constexpr size_t kUnknowns = kCorrectionKinds.size();

// Standard deviations, as parts of a stage's time: of one step, of what no correction can explain,
// and of a machine's speed from one stretch to the next.
constexpr double kJitter = 0.1;
constexpr double kMisfit = 0.02;
constexpr double kDrift = 0.08;
// A measurement counts as at most this many times its forecast. So a stall teaches little, and a
// lasting change is followed over several stretches.
constexpr double kMostSurprise = 1.75;

}  // namespace

void CorrectionFit::learn(std::span<const Observation> stretch, double kept) {
  for (size_t row = 0; row < kUnknowns; ++row) {
    for (double& weight : evidence_.weights[row]) weight *= kept;
    evidence_.pulls[row] *= kept;
  }
  add(stretch);
  refit();
}

// All of a stretch drifts alike, so it says more of how its kinds of step compare than of how long
// any takes. The drift is one more unknown, and eliminating it takes away the last term here.
void CorrectionFit::add(std::span<const Observation> stretch) {
  Vector common_slopes{};
  double common_target = 0;
  double common_weight = 1 / (kDrift * kDrift);
  for (const Observation& each : stretch) {
    const double whole = each.forecast + each.beside;
    const double weight =
        1 / (whole * whole * (kMisfit * kMisfit + kJitter * kJitter / each.steps));
    double target = std::min(each.measured - each.forecast, (kMostSurprise - 1) * whole);
    for (size_t kind = 0; kind < kUnknowns; ++kind) {
      target += each.slopes[kind] * (corrections_.*kCorrectionKinds[kind].factor);
      common_slopes[kind] += weight * each.forecast * each.slopes[kind];
    }
    evidence_.add(each.slopes, target, weight);
    common_target += weight * each.forecast * target;
    common_weight += weight * each.forecast * each.forecast;
  }
  evidence_.add(common_slopes, common_target, -1 / common_weight);
}

// A factor that comes out too low is held at its least, and the others are found again.
void CorrectionFit::refit() {
  constexpr double kFirm = 1e-5;
  Evidence all = evidence_;
  for (size_t kind = 0; const CorrectionKind& each : kCorrectionKinds) {
    const double start = start_.*each.factor;
    all.hold(kind++, start, each.doubt * std::max(1.0, std::sqrt(start)));
  }
  Vector factors = all.solve();
  for (size_t round = 0; round < kUnknowns; ++round) {
    size_t kind = 0;
    while (kind < kUnknowns && factors[kind] > kCorrectionKinds[kind].least - 1e-3) ++kind;
    if (kind == kUnknowns) break;
    all.hold(kind, kCorrectionKinds[kind].least, kFirm);
    factors = all.solve();
  }
  for (size_t kind = 0; const CorrectionKind& each : kCorrectionKinds) {
    corrections_.*each.factor = std::max(each.least, factors[kind++]);
  }
}

void CorrectionFit::Evidence::add(const Vector& slopes, double target, double weight) {
  for (size_t row = 0; row < kUnknowns; ++row) {
    for (size_t column = 0; column < kUnknowns; ++column) {
      weights[row][column] += weight * slopes[row] * slopes[column];
    }
    pulls[row] += weight * slopes[row] * target;
  }
}

void CorrectionFit::Evidence::hold(size_t unknown, double value, double deviation) {
  Vector only{};
  only[unknown] = 1;
  add(only, value, 1 / (deviation * deviation));
}

// With the prior the matrix is positive definite, so elimination needs no pivoting.
CorrectionFit::Vector CorrectionFit::Evidence::solve() const {
  auto matrix = weights;
  Vector values = pulls;
  for (size_t pivot = 0; pivot < kUnknowns; ++pivot) {
    for (size_t row = 0; row < kUnknowns; ++row) {
      if (row == pivot) continue;
      const double times = matrix[row][pivot] / matrix[pivot][pivot];
      for (size_t column = pivot; column < kUnknowns; ++column) {
        matrix[row][column] -= times * matrix[pivot][column];
      }
      values[row] -= times * values[pivot];
    }
  }
  for (size_t row = 0; row < kUnknowns; ++row) values[row] /= matrix[row][row];
  return values;
}

}  // namespace shoal::planning
