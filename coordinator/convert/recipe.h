// Which type each tensor of a converted model gets. The mixes are llama-quantize's, so that a file
// has the size that people know by its name.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/gguf/header.h"

namespace shoal::hub {

struct Mix {
  std::string_view name;
  WeightType type;     // of most matrices
  uint32_t file_type;  // GGUF's number for the mix
};

inline constexpr Mix kMixes[] = {
    {"Q4_K_M", WeightType::kQ4_K, 15}, {"Q5_K_M", WeightType::kQ5_K, 17},
    {"Q6_K", WeightType::kQ6_K, 18},   {"Q8_0", WeightType::kQ8_0, 7},
    {"F16", WeightType::kF16, 1},      {"BF16", WeightType::kBF16, 32},
    {"F32", WeightType::kF32, 0},
};

// Throws an Error if no mix is mostly of that type.
const Mix& mix_of(WeightType type);

struct TypeOverride {
  std::string pattern;  // for messages
  std::function<bool(const std::string& tensor)> matches;
  WeightType type = WeightType::kF32;
};

// Of the ways to name a matrix's type, the first here that applies wins.
struct Recipe {
  std::optional<WeightType> embedding_type;
  std::optional<WeightType> output_type;  // the embedding's too, where that is the output head
  std::vector<TypeOverride> overrides;
  bool pure = false;  // no matrix gets more bits than the others
};

struct TypeChoice {
  WeightType wanted;
  WeightType type;  // a wider one, if the blocks of `wanted` do not divide the tensor's rows
};

// For each tensor. Norms, biases, routers and convolutions keep the type that they have. Throws an
// Error for an override that matches no matrix.
std::vector<TypeChoice> choose_types(std::span<const gguf::TensorInfo> tensors, uint32_t experts,
                                     const Mix& mix, const Recipe& recipe);

}  // namespace shoal::hub
