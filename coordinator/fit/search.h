#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "coordinator/fit/damage.h"

namespace shoal::fit {

struct Choice {
  Types types;
  uint64_t file_bytes = 0;
  double damage = 0;           // by which choices are ranked
  double measured_damage = 0;  // the part of that which trials have measured
};

// Choosing a type for each tensor is a knapsack. This puts every step from a type to a larger one
// in the order of the damage that it undoes for each byte. The first so many steps then always give
// the least damage that their size allows, and a budget need only say yes or no.
class Ladder {
 public:
  using Fits = std::function<bool(const Choice&)>;

  // `values` has each tensor's number of weights. A file is `header_bytes` and its padded tensors.
  Ladder(std::span<const Menu> menus, std::span<const uint64_t> values, uint64_t header_bytes);

  const Choice& lowest() const { return lowest_; }
  // After as many steps as fit. Nothing, if even the lowest does not.
  std::optional<Choice> highest(const Fits& fits) const;
  // The same, and then with each later step that still fits. It asks about once for each tensor.
  std::optional<Choice> fullest(const Fits& fits) const;
  // After the fewest steps that bring the measured damage down to `most`, if any do.
  std::optional<Choice> least_within(double most) const;

 private:
  struct Step {
    size_t tensor;
    WeightType from, to;
    uint64_t bytes;
    double gain;
    bool is_measured;
  };

  static void take(const Step& step, Choice& choice);
  Choice after(size_t steps) const;

  Choice lowest_;
  std::vector<Step> steps_;
};

}  // namespace shoal::fit
