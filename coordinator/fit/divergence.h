// KL divergence between the predictions of two models, from the states that their output matrices
// multiply. Such a matrix can be gigabytes, so it is taken some thousands of tokens at a time.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "coordinator/fit/model.h"
#include "engine/backend/backend.h"

namespace shoal::fit {

struct Predictor {
  const hub::SourceTensor* head = nullptr;
  WeightType type = WeightType::kF32;          // that the head is taken in
  std::function<std::vector<float>()> states;  // is asked again for each band of tokens
};

// KL(base ‖ other) of each row, in nats, for each of the others. All have as many rows. `progress`
// counts the tokens of the vocabulary.
std::vector<std::vector<double>> divergences(
    Backend& backend, const ModelConfig& config, const Predictor& base,
    std::span<const Predictor> others, unsigned threads,
    const std::function<void(uint64_t done, uint64_t total)>& progress);

}  // namespace shoal::fit
