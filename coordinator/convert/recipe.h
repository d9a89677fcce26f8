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
  WeightType type;  // of most matrices
};

inline constexpr Mix kMixes[] = {
    {"Q4_K_M", WeightType::kQ4_K}, {"Q5_K_M", WeightType::kQ5_K}, {"Q6_K", WeightType::kQ6_K},
    {"Q8_0", WeightType::kQ8_0},   {"F16", WeightType::kF16},     {"BF16", WeightType::kBF16},
    {"F32", WeightType::kF32},
};

// Whether it may be quantized. Norms, biases, routers and convolutions keep the type that they
// have.
bool is_matrix(const gguf::TensorInfo& tensor);

// Such matrices are a tiny part of their models, and an error in one changes which tokens are read,
// or reaches every head or stream.
bool steers(std::string_view role);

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

// For each tensor. Throws an Error for an override that matches no matrix.
std::vector<TypeChoice> choose_types(std::span<const gguf::TensorInfo> tensors, uint32_t experts,
                                     const Mix& mix, const Recipe& recipe);

}  // namespace shoal::hub
