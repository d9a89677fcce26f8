#include "coordinator/convert/float_arrays.h"

#include <algorithm>

namespace shoal::hub {

void add_arrays(const FloatArrays& arrays, gguf::Writer& out) {
  for (const auto& [name, array] : arrays) {
    if (array.values.empty()) continue;
    out.add_tensor(name, WeightType::kF32, {array.columns, array.rows(), 1, 1},
                   [&rows = array](uint64_t row, std::span<std::byte> encoded) {
                     std::ranges::copy(std::as_bytes(rows.row(row)), encoded.begin());
                   });
  }
}

FloatArrays arrays_of(const gguf::File& file) {
  FloatArrays arrays;
  for (const gguf::TensorInfo& tensor : file.tensors()) {
    if (tensor.type != WeightType::kF32 || tensor.bytes == 0) continue;
    FloatArray& array = arrays[tensor.name];
    array = {tensor.shape[0], std::vector<float>(tensor.bytes / sizeof(float))};
    const MappedFile& mapping = file.parts()[tensor.part].mapping;
    const std::span<const std::byte> stored = mapping.bytes().subspan(tensor.offset, tensor.bytes);
    decode(WeightType::kF32, stored, array.values);
    mapping.release(stored);
  }
  return arrays;
}

}  // namespace shoal::hub
