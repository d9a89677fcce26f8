// Converting a Hugging Face checkpoint to a GGUF file that llama.cpp loads too.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "engine/quant/weight_type.h"

namespace shoal::hub {

// Grows whenever the same checkpoint would convert differently, so caches know to convert again.
inline constexpr uint32_t kConverterVersion = 1;

struct ConvertOptions {
  // Of the matrices: F32, F16 or Q8_0. Norms, biases and routers always stay F32.
  WeightType type = WeightType::kF16;
  std::string name;  // of the model; empty for the folder's
  // Told the bytes of weights written so far and in all; may throw to stop the conversion.
  std::function<void(uint64_t done, uint64_t total)> progress = [](uint64_t, uint64_t) {};
};

// Whether `convert` may read the file at this path within a repository.
bool is_checkpoint_file(std::string_view path);

// Throws the Error that `convert` would for this config.json, so that nobody downloads weights
// that cannot be used.
void check_convertible(const std::filesystem::path& config_json);

// The folder's own name, however its path is written.
std::string checkpoint_name(const std::filesystem::path& folder);

// `output` appears whole or not at all. Memory use does not grow with the weights. Throws an
// Error that names the file at fault, or what is not supported.
void convert(const std::filesystem::path& folder, const std::filesystem::path& output,
             const ConvertOptions& options = {});

}  // namespace shoal::hub
