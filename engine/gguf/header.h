// Parsing the header of one GGUF file.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "engine/gguf/format.h"
#include "engine/gguf/metadata.h"
#include "engine/quant/weight_type.h"

namespace shoal::gguf {

// Fastest-varying first, padded with ones: a matrix {in, out} is `out` rows of `in` values.
using Shape = std::array<uint64_t, kMaxDimensions>;

struct TensorInfo {
  std::string name;
  WeightType type = WeightType::kF32;
  Shape shape = {1, 1, 1, 1};
  uint32_t part = 0;    // which file of a split model
  uint64_t offset = 0;  // from the start of that file
  uint64_t bytes = 0;
};

struct Header {
  Metadata metadata;
  std::vector<TensorInfo> tensors;
  uint64_t data_offset = 0;  // where the header ends and the tensors begin
};

// `file` is the whole file, and must outlive the result. Every tensor is known to lie inside
// it. Throws an Error that says what the file is instead, or what cannot be true in it.
Header parse_header(std::span<const std::byte> file);

}  // namespace shoal::gguf
