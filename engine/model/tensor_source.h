#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "engine/base/error.h"
#include "engine/model/tensor_slice.h"

namespace shoal {

inline constexpr char kEmbeddingTensor[] = "token_embd.weight";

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
  // The same for a tensor of any shape that has so many values, in rows of `columns` unless they
  // are taken as one row.
  virtual TensorSlice take_reshaped(const std::string& name, uint32_t columns, uint32_t rows) = 0;
  // The same for a tensor that may have more rows.
  virtual TensorSlice take_first_rows(const std::string& name, uint32_t columns, uint32_t rows) = 0;
  // The same for one of I32.
  virtual TensorSlice take_integers(const std::string& name, uint32_t columns, uint32_t rows) = 0;
  // Throws an Error for a tensor under `prefix` that was not taken: a weight that we would ignore
  // means a variant that we would misread.
  virtual void refuse_leftovers(const std::string& prefix) const = 0;
};

// The tensors whose names begin with a prefix, such as those of one layer. Borrows the source.
struct TensorsUnder {
  TensorSource& source;
  std::string prefix;

  std::string full(std::string_view name) const { return prefix + std::string(name); }
  TensorsUnder under(std::string_view more) const { return {source, full(more)}; }

  bool has(std::string_view name) const { return source.has(full(name)); }
  TensorSlice take(std::string_view name, uint32_t columns, uint32_t rows = 1,
                   uint32_t stacked = 1) const {
    return source.take(full(name), columns, rows, stacked);
  }
  TensorSlice take_reshaped(std::string_view name, uint32_t columns, uint32_t rows = 1) const {
    return source.take_reshaped(full(name), columns, rows);
  }
  TensorSlice take_if_present(std::string_view name, uint32_t columns, uint32_t rows = 1) const {
    return has(name) ? take(name, columns, rows) : TensorSlice{};
  }
  // `count` values as a column, so that rows can be taken from it.
  TensorSlice take_column(std::string_view name, uint32_t count) const {
    const TensorSlice row = take_reshaped(name, count);
    if (type_info(row.type).block_values != 1) fail(full(name), " is quantized");
    return {row.type, count, 1, row.part, row.offset};
  }
  // Two matrices that some files keep in one tensor, the rows of the first before the second's.
  std::array<TensorSlice, 2> take_pair(std::string_view fused, std::string_view first,
                                       std::string_view second, uint32_t columns,
                                       std::array<uint32_t, 2> rows) const {
    if (!has(fused)) return {take(first, columns, rows[0]), take(second, columns, rows[1])};
    const TensorSlice both = take(fused, columns, rows[0] + rows[1]);
    return {both.take_rows(0, rows[0]), both.take_rows(rows[0], rows[1])};
  }
};

inline TensorsUnder tensors_of_layer(TensorSource& source, uint32_t index) {
  return {source, concat("blk.", index, '.')};
}

}  // namespace shoal
