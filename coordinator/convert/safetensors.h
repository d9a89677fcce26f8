// Reading the weights of a Hugging Face checkpoint.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/file_descriptor.h"
#include "engine/quant/weight_type.h"

namespace shoal::hub {

inline constexpr std::string_view kShardIndexFile = "model.safetensors.index.json";

// Known to lie inside its file, which it keeps open. Any thread may read it.
struct StoredTensor {
  std::string label;  // its file and its name, for messages
  WeightType type = WeightType::kF32;
  std::vector<uint64_t> shape;  // as PyTorch has it, with a row's length last; never empty
  std::shared_ptr<const FileDescriptor> file;
  uint64_t offset = 0;

  uint64_t columns() const { return shape.back(); }
  uint64_t rows() const;
  void read_row(uint64_t row, std::span<float> values) const;
};

using StoredTensors = std::map<std::string, StoredTensor>;

// Of model.safetensors, or of the shards that its index names. Reads headers only, and throws an
// Error for one that is damaged or has a type other than F32, F16 and BF16.
StoredTensors open_safetensors(const std::filesystem::path& folder);

}  // namespace shoal::hub
