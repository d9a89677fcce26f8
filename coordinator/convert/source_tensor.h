#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "engine/gguf/header.h"

namespace shoal::hub {

// A tensor on its way into a GGUF file, whose rows are made on demand. Any thread may read them.
struct SourceTensor {
  std::string label;  // where it comes from, for messages
  gguf::Shape shape = {1, 1, 1, 1};
  std::function<void(uint64_t row, std::span<float> values)> read;
  std::string name;  // in the GGUF file
  WeightType type = WeightType::kF32;
  // The row in that type; null if it is not stored so.
  std::function<void(uint64_t row, std::span<std::byte> encoded)> read_encoded;
};

}  // namespace shoal::hub
