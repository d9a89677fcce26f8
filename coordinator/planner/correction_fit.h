#pragma once

#include <array>
#include <span>

#include "coordinator/planner/corrections.h"

namespace shoal::planning {

// The corrections that best explain some measured times, by least squares, with those that it
// starts from as its prior. One thread at a time may call.
class CorrectionFit {
 public:
  using Vector = std::array<double, kCorrectionKinds.size()>;

  // In seconds, for the mean of some like steps.
  struct Observation {
    double measured = 0;
    double forecast = 0;  // with the present corrections
    Vector slopes{};      // of the forecast, by each of them
    double beside =
        0;  // the rest of the stage's time, beside which a small part's errors are small
    double steps = 1;
  };

  explicit CorrectionFit(const Corrections& start) : start_(start), corrections_(start) {}

  // The observations are of one short stretch of time. Earlier ones keep `kept` of their weight.
  void learn(std::span<const Observation> stretch, double kept);

  const Corrections& start() const { return start_; }
  const Corrections& corrections() const { return corrections_; }

 private:
  // The normal equations.
  struct Evidence {
    std::array<Vector, kCorrectionKinds.size()> weights{};
    Vector pulls{};

    void add(const Vector& slopes, double target, double weight);
    // Makes one of the unknowns likely to be `value`.
    void hold(size_t unknown, double value, double deviation);
    Vector solve() const;
  };

  void add(std::span<const Observation> stretch);
  void refit();

  Corrections start_;
  Corrections corrections_;
  Evidence evidence_;
};

}  // namespace shoal::planning
