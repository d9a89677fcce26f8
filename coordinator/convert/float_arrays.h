// Named arrays of floats, as the tensors of a GGUF file.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "engine/gguf/file.h"
#include "engine/gguf/writer.h"

namespace shoal::hub {

struct FloatArray {
  uint64_t columns = 1;
  std::vector<float> values;  // whole rows

  uint64_t rows() const { return values.size() / columns; }
  std::span<float> row(uint64_t index) {
    return std::span(values).subspan(index * columns, columns);
  }
  std::span<const float> row(uint64_t index) const {
    return std::span(values).subspan(index * columns, columns);
  }
};

using FloatArrays = std::map<std::string, FloatArray, std::less<>>;

// The writer borrows them. Empty ones are left out.
void add_arrays(const FloatArrays& arrays, gguf::Writer& out);

// The file's tensors of type F32.
FloatArrays arrays_of(const gguf::File& file);

}  // namespace shoal::hub
