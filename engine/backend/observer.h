// Looking into a back end's products, to learn what a model's weights meet.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "engine/backend/backend.h"

namespace shoal {

// Called within operations, on the thread that calls the back end.
class Observer {
 public:
  virtual ~Observer() = default;

  // Whether it is to be shown the inputs and results of the operation at hand.
  virtual bool is_watching() const = 0;
  // `part` is an expert's place in its stack, or one of the groups of `project_groups`.
  virtual void saw_input(const Matrix& matrix, uint32_t part, std::span<const float> input) = 0;
  // What a network made of one row, before `weight` was applied. `down` is its last matrix.
  virtual void saw_result(const Matrix& down, uint32_t place, float weight,
                          std::span<const float> result) = 0;

  // Given a router's choices, returns as many experts to take their places, or none.
  virtual std::span<const uint32_t> overrule(std::span<const ExpertChoice> choices) = 0;
};

// A CPU back end, which `observer` must outlive. Any change to a layer would make all later
// activations round anew, and that noise would drown a small change. So this one also multiplies by
// what rounding leaves over, at twice the cost for quantized weights.
std::unique_ptr<Backend> make_observed_backend(unsigned threads, Observer& observer);

// What is left over when a product rounds `values` to eight bits, in blocks of so many.
void rounding_remainders(std::span<const float> values, size_t block, std::span<float> remainders);

}  // namespace shoal
