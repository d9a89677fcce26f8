#include "engine/model/file_tensors.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/base/join.h"

namespace shoal {

std::string shape_text(const gguf::Shape& shape) {
  size_t dimensions = shape.size();
  while (dimensions > 1 && shape.at(dimensions - 1) == 1) --dimensions;
  std::string text = concat('[', shape[0]);
  for (size_t axis = 1; axis < dimensions; ++axis) text += concat(", ", shape.at(axis));
  return text + ']';
}

FileTensors::FileTensors(std::span<const gguf::TensorInfo> tensors) {
  for (const gguf::TensorInfo& tensor : tensors) left_.emplace(tensor.name, &tensor);
}

ModelConfig FileTensors::config(const gguf::Metadata& metadata, const RopeOverrides& rope) const {
  constexpr uint64_t kMaxVocabulary = 1 << 24;
  // A file of another kind should be refused for its architecture, not for this tensor.
  const uint64_t vocabulary = has(kEmbeddingTensor) ? peek(kEmbeddingTensor).shape[1] : 0;
  if (vocabulary > kMaxVocabulary) fail(kEmbeddingTensor, " claims ", vocabulary, " tokens");
  return read_config(metadata, static_cast<uint32_t>(vocabulary), rope, this);
}

const gguf::TensorInfo& FileTensors::peek(const std::string& name) const {
  if (!has(name)) fail("the model file lacks the tensor ", name);
  return *left_.at(name);
}

TensorSlice FileTensors::take(const std::string& name, uint32_t columns, uint32_t rows,
                              uint32_t stacked) {
  const gguf::Shape expected = {columns, rows, stacked, 1};
  return take_weights(name, peek(name).shape == expected, expected);
}

TensorSlice FileTensors::take_reshaped(const std::string& name, uint32_t columns, uint32_t rows) {
  const gguf::Shape& shape = peek(name).shape;
  const uint64_t values = shape[0] * shape[1] * shape[2] * shape[3];
  const bool fits = values == uint64_t{columns} * rows && (rows == 1 || shape[0] == columns);
  return take_weights(name, fits, {columns, rows, 1, 1});
}

TensorSlice FileTensors::take_first_rows(const std::string& name, uint32_t columns, uint32_t rows) {
  const gguf::Shape& shape = peek(name).shape;
  const bool fits = shape == gguf::Shape{columns, std::max<uint64_t>(shape[1], rows), 1, 1};
  return take_weights(name, fits, {columns, rows, 1, 1});
}

TensorSlice FileTensors::take_integers(const std::string& name, uint32_t columns, uint32_t rows) {
  const gguf::TensorInfo& tensor = peek(name);
  if (tensor.type != WeightType::kI32) {
    fail(name, " is of type ", type_info(tensor.type).name, ", and must be of I32");
  }
  const gguf::Shape expected = {columns, rows, 1, 1};
  return take_as(name, tensor.shape == expected, expected);
}

void FileTensors::refuse_leftovers(const std::string& prefix) const {
  const auto next = left_.lower_bound(prefix);
  if (next != left_.end() && next->first.starts_with(prefix)) {
    fail("the tensor ", next->first, " belongs to a variant of this model that is not supported");
  }
}

TensorSlice FileTensors::take_as(const std::string& name, bool fits, const gguf::Shape& expected) {
  const gguf::TensorInfo& tensor = peek(name);
  if (!fits) {
    fail(name, " has the shape ", shape_text(tensor.shape), " where the model's keys call for ",
         shape_text(expected));
  }
  left_.erase(name);
  return {tensor.type, static_cast<uint32_t>(expected[1]), static_cast<uint32_t>(expected[0]),
          tensor.part, tensor.offset};
}

TensorSlice FileTensors::take_weights(const std::string& name, bool fits,
                                      const gguf::Shape& expected) {
  TensorSlice slice = take_as(name, fits, expected);
  if (!is_supported(slice.type)) {
    fail(name, " is of type ", type_info(slice.type).name, "; Shoal runs ",
         join(supported_types(), [](WeightType type) { return type_info(type).name; }));
  }
  return slice;
}

}  // namespace shoal
