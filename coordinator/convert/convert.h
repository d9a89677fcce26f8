// Converting a Hugging Face checkpoint or a GGUF model to a GGUF file that llama.cpp loads too.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/convert/importance.h"
#include "coordinator/convert/recipe.h"
#include "engine/quant/weight_type.h"

namespace shoal::hub {

struct ConvertOptions {
  WeightType type = WeightType::kF16;  // the main one of a mix in `kMixes`
  Recipe recipe;
  const ImportanceMatrix* importance = nullptr;
  bool allow_requantize = false;
  std::string name;      // of the model; empty for the source's
  bool dry_run = false;  // write nothing
  unsigned threads = 0;  // zero for one on each processor
  // Told the bytes of weights written so far and in all; may throw to stop the conversion.
  std::function<void(uint64_t done, uint64_t total)> progress = [](uint64_t, uint64_t) {};
};

struct ConvertedTensor {
  std::string name;
  uint64_t values = 0;
  WeightType source_type = WeightType::kF32;
  WeightType wanted_type = WeightType::kF32;  // as in TypeChoice
  WeightType type = WeightType::kF32;
  bool is_weighed = false;  // by an importance matrix

  uint64_t bytes() const { return encoded_size(type, values); }
  bool is_requantized() const;
};

struct Conversion {
  std::vector<ConvertedTensor> tensors;
  uint64_t file_bytes = 0;

  double bits_per_weight() const;
};

// Grows whenever this checkpoint would convert to another model, and not just be rounded another
// way. Caches then convert it again, and leave the others alone. It reads only
// tokenizer_config.json.
uint32_t converter_version(const std::filesystem::path& folder);

// Whether `convert` may read the file at this path within a repository.
bool is_checkpoint_file(std::string_view path);

// Throws the Error that `convert` would for this config.json, so that nobody downloads weights
// that cannot be used.
void check_convertible(const std::filesystem::path& config_json);

// A folder's own name, however its path is written, or a file's without its mix and part number.
// What the hub's cache names after a hash gets the name of its repository.
std::string source_name(const std::filesystem::path& source);

// `source` is a checkpoint's folder, or a GGUF file or any part of a split one. `output` appears
// whole or not at all. Memory use does not grow with the weights. Throws an Error that names the
// file at fault, or what is not supported.
Conversion convert(const std::filesystem::path& source, const std::filesystem::path& output,
                   const ConvertOptions& options = {});

}  // namespace shoal::hub
