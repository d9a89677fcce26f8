#include "coordinator/fit/type_errors.h"

#include <algorithm>

#include "coordinator/convert/recipe.h"
#include "engine/base/share_out.h"
#include "engine/gguf/tensor_name.h"
#include "engine/quant/encode/encode.h"

namespace shoal::fit {
namespace {

using enum WeightType;

// Every type is tried on the same rows, so few are enough for their ratios.
constexpr uint64_t kSampledWeights = 1 << 16;
constexpr uint64_t kLeastSampledRows = 16;

struct SampleSums {
  double signal = 0;
  double from_weights = 0;
  double from_inputs = 0;

  float share(double error) const { return signal > 0 ? static_cast<float>(error / signal) : 0; }
};

SampleSums sample(const hub::SourceTensor& tensor, WeightType type, const InputProfile* profile) {
  const uint64_t columns = tensor.shape[0];
  const uint64_t count =
      std::min(tensor.rows(), std::max(kLeastSampledRows, kSampledWeights / columns));
  const size_t block = type_info(type).block_values;
  const std::vector<float> ones(columns, 1);
  std::vector<float> exact(columns), rounded(columns);
  SampleSums sums;
  for (uint64_t index = 0; index < count; ++index) {
    // The odd part keeps the sample from falling on the same row of every head or expert.
    const uint64_t stretch = tensor.rows() / count;
    const uint64_t row = index * tensor.rows() / count + index * 37 % stretch;
    tensor.read(row, exact);
    decode(type, encode_rows(tensor, type, row, 1, 1), rounded);
    std::span<const float> squares = tensor.importance ? tensor.importance(row) : ones;
    std::span<const float> lost;
    if (profile != nullptr) {
      const uint64_t matrix = row * profile->squares.rows() / tensor.rows();
      squares = profile->squares.row(matrix);
      if (block != 1) lost = profile->lost_to_rounding[block == 256 ? 1 : 0].row(matrix);
    }
    for (size_t i = 0; i < columns; ++i) {
      const double weight = exact[i];
      const double error = rounded[i] - weight;
      sums.signal += squares[i] * weight * weight;
      sums.from_weights += squares[i] * error * error;
      if (!lost.empty()) sums.from_inputs += lost[i] * weight * weight;
    }
  }
  return sums;
}

}  // namespace

Types types_for(const hub::SourceTensor& tensor) {
  Types types = {tensor.type};
  if (!hub::is_matrix({tensor.name, tensor.type, tensor.shape}) || !is_supported(tensor.type)) {
    return types;
  }
  const uint64_t columns = tensor.shape[0];
  const bool steers = hub::steers(gguf::parse_tensor_name(tensor.name).role);
  for (const WeightType type : encodable_types()) {
    if (type == kBF16 || columns % type_info(type).block_values != 0) continue;
    if (steers && type != kF16 && type != kQ8_0) continue;
    if (encoded_size(type, columns) < encoded_size(tensor.type, columns)) types.push_back(type);
  }
  return types;
}

std::optional<WeightType> coarse_type(const hub::SourceTensor& tensor) {
  // Those that are quickest to encode come first. A tensor that has one of them already would not
  // change, and one that has a finer type need not be offered it.
  const Types types = types_for(tensor);
  for (const WeightType type : {kQ3_K, kQ4_0, kQ2_K, kIQ2_XXS}) {
    if (std::ranges::count(std::span(types).subspan(1), type) != 0) return type;
  }
  return std::nullopt;
}

TypeErrors errors_of(const hub::SourceTensor& tensor, const InputProfile* profile,
                     unsigned threads) {
  const Types types = types_for(tensor);
  const std::optional<WeightType> coarse = coarse_type(tensor);
  TypeErrors errors(types.size() + 1);
  if (types.size() == 1) return errors;
  share_out(types.size(), threads, [&](size_t index, bool /*is_caller*/) {
    const SampleSums sums = sample(tensor, types[index], profile);
    errors[index] = sums.share(sums.from_weights + sums.from_inputs);
    // Trials do not round their inputs.
    if (types[index] == coarse) errors.back() = sums.share(sums.from_weights);
  });
  return errors;
}

}  // namespace shoal::fit
