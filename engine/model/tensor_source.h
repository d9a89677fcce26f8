#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "engine/model/tensor_slice.h"

namespace shoal {

// Hands out a model's tensors by name, each once, so that whatever is left over shows.
class TensorSource {
 public:
  virtual ~TensorSource() = default;

  // Whether there is such a tensor, yet to be taken.
  virtual bool has(const std::string& name) const = 0;
  // Of a stack of matrices, the first. Throws an Error for a tensor that is missing, of another
  // shape or of an unsupported type.
  virtual TensorSlice take(const std::string& name, uint32_t columns, uint32_t rows,
                           uint32_t stacked) = 0;
  // Throws an Error for a tensor under `prefix` that was not taken: a weight that we would ignore
  // means a variant that we would misread.
  virtual void refuse_leftovers(const std::string& prefix) const = 0;
};

// The tensors whose names begin with a prefix, such as those of one layer. Borrows the source.
struct TensorsUnder {
  TensorSource& source;
  std::string prefix;

  bool has(std::string_view name) const { return source.has(prefix + std::string(name)); }
  TensorSlice take(std::string_view name, uint32_t columns, uint32_t rows = 1,
                   uint32_t stacked = 1) const {
    return source.take(prefix + std::string(name), columns, rows, stacked);
  }
  TensorSlice take_if_present(std::string_view name, uint32_t columns, uint32_t rows = 1) const {
    return has(name) ? take(name, columns, rows) : TensorSlice{};
  }
};

}  // namespace shoal
