// The two ends of a model that gives one row for each text.
#pragma once

#include <span>
#include <vector>

#include "engine/runtime/forward.h"

namespace shoal {

// Throws an Error unless the batch suits such a model.
void check_texts(const ModelConfig& config, const Batch& batch);

// Completes an encoder's residual, once the tokens have been embedded.
void enter_encoder(const Forward& forward, const Weights& weights, const Batch& batch);

// After the last layer: a row of `summary_width` for each output, in `room`.
std::span<const float> summarise(const Forward& forward, const Weights& weights, const Batch& batch,
                                 std::vector<float>& room);

}  // namespace shoal
