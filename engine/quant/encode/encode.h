// Turning floats into blocks. Pure functions: any thread may call.
#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "engine/quant/weight_type.h"

namespace shoal {

// Those that `encode` writes.
std::span<const WeightType> encodable_types();

// The first value that is not finite, or too large for the type's 16-bit numbers.
std::optional<float> find_out_of_range(WeightType type, std::span<const float> values);

// The inverse of `decode`, as nearly as can be, for values in range. The floats and Q8_0 are
// rounded to nearest. The others are searched for the least sum of squared errors, each times its
// value's `importance`. That is finite and not negative, or empty if all count alike.
void encode(WeightType type, std::span<const float> values, std::span<std::byte> blocks,
            std::span<const float> importance = {});

}  // namespace shoal
