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
  // How much an error in each of the row's values counts; null if that is not known.
  std::function<std::span<const float>(uint64_t row)> importance;

  uint64_t rows() const { return shape[1] * shape[2] * shape[3]; }
  uint64_t values() const { return shape[0] * rows(); }
};

}  // namespace shoal::hub
