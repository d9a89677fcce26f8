#include "coordinator/convert/output.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "engine/quant/encode/encode.h"

namespace shoal::hub {
namespace {

namespace fs = std::filesystem;

// The version of the block layouts, which readers check.
constexpr uint32_t kQuantizationVersion = 2;

// GGUF's numbers for the mixes that are mostly of each type.
constexpr auto kFileTypes = [] {
  using enum WeightType;
  return std::to_array<std::pair<WeightType, uint32_t>>({
      {kF32, 0},      {kF16, 1},     {kQ4_0, 2},     {kQ4_1, 3},   {kQ8_0, 7},    {kQ5_0, 8},
      {kQ5_1, 9},     {kQ2_K, 10},   {kQ3_K, 12},    {kQ4_K, 15},  {kQ5_K, 17},   {kQ6_K, 18},
      {kIQ2_XXS, 19}, {kIQ2_XS, 20}, {kIQ3_XXS, 23}, {kIQ1_S, 24}, {kIQ4_NL, 25}, {kIQ3_S, 26},
      {kIQ2_S, 28},   {kIQ4_XS, 30}, {kIQ1_M, 31},   {kBF16, 32},  {kMXFP4, 38},  {kQ2_0, 41},
  });
}();

// The folders on the way to `input` that are not also on the way to `output`.
std::vector<fs::path> own_folders_of(const fs::path& input, const fs::path& output) {
  const fs::path shared = fs::weakly_canonical(fs::absolute(output));
  std::vector<fs::path> folders;
  for (fs::path folder = fs::weakly_canonical(fs::absolute(input)).parent_path();
       std::ranges::mismatch(folder, shared).in1 != folder.end(); folder = folder.parent_path()) {
    folders.push_back(folder);
  }
  return folders;
}

}  // namespace

std::vector<gguf::TensorInfo> infos_of(std::span<const SourceTensor> tensors) {
  std::vector<gguf::TensorInfo> infos;
  for (const SourceTensor& tensor : tensors) {
    infos.push_back({tensor.name, tensor.type, tensor.shape, static_cast<uint32_t>(infos.size())});
  }
  return infos;
}

gguf::Writer::RowSource encoded_rows(const SourceTensor& tensor, WeightType type) {
  return [&tensor, type](uint64_t row, std::span<std::byte> encoded) {
    // A table of experts' numbers has no values to check.
    if (type == WeightType::kI32) return tensor.read_encoded(row, encoded);
    std::vector<float> values(tensor.shape[0]);
    const bool copied = tensor.read_encoded && tensor.type == type;
    if (copied) {
      tensor.read_encoded(row, encoded);
      decode(type, encoded, values);
    } else {
      tensor.read(row, values);
    }
    if (const std::optional<float> value = find_out_of_range(type, values)) {
      fail(tensor.label, " holds the value ", *value,
           std::isfinite(*value) ? ", which only F32 can keep" : "; the model is damaged");
    }
    if (copied) return;
    encode(type, values, encoded, tensor.importance ? tensor.importance(row) : std::span<float>());
  };
}

void add_file_type(WeightType type, gguf::Writer& out) {
  const auto named =
      std::ranges::find(kFileTypes, type, [](const auto& each) { return each.first; });
  invariant(named != kFileTypes.end(), "every type of weights has a mix");
  out.add_key("general.file_type", named->second);
  out.add_key("general.quantization_version", kQuantizationVersion);
}

void refuse_to_replace(const fs::path& input, const fs::path& output) {
  if (std::error_code absent; fs::equivalent(input, output, absent)) {
    fail(output.string(), " is a file of the model to convert; write to another");
  }
}

void refuse_if_taken(const fs::path& output) {
  if (fs::exists(output)) {
    fail(output.string(), " exists; give its name to -o to replace it, or give another");
  }
}

mode_t permissions_after(std::span<const fs::path> inputs, const fs::path& output) {
  struct stat status{};
  const fs::path folder = fs::absolute(output).parent_path();
  const bool inherits = stat(folder.c_str(), &status) == 0 && (status.st_mode & S_ISGID) != 0;
  const gid_t group = inherits ? status.st_gid : getegid();
  mode_t permissions = kForAnyone;
  const auto narrow_to = [&](const fs::path& path, mode_t groups_right, mode_t others_right) {
    const bool group_may = stat(path.c_str(), &status) == 0 && (status.st_mode & groups_right) != 0;
    if (group_may && (status.st_mode & others_right) != 0) return;
    permissions &= group_may && status.st_gid == group ? ~S_IRWXO : kForOwner;
  };
  for (const fs::path& input : inputs) {
    narrow_to(input, S_IRGRP, S_IROTH);
    for (const fs::path& above : own_folders_of(input, output)) narrow_to(above, S_IXGRP, S_IXOTH);
  }
  return permissions;
}

}  // namespace shoal::hub
