// Where a matrix lies in a model's file, and how to keep only some of it.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "engine/base/numbers.h"
#include "engine/quant/weight_type.h"

namespace shoal {

// Ranges of rows or of columns, in the order in which they are wanted.
using Runs = std::vector<Range>;

// The runs of `items`, where each item is `size` long and the first item begins at `offset`.
Runs runs_of(Range items, uint32_t size = 1, uint32_t offset = 0);
// Joins runs that adjoin.
void append_runs(Runs& runs, const Runs& more);

// Some runs of a stored matrix's rows, and of its columns. Runs of columns are whole blocks.
struct Pick {
  uint32_t stored_columns = 0;
  Runs rows, columns;
};

// A matrix in a file: a whole tensor, some rows of one, or what `pick` gathers from one.
struct TensorSlice {
  WeightType type = WeightType::kF32;
  uint32_t rows = 0;  // zero if the model has no such tensor
  uint32_t columns = 0;
  uint32_t part = 0;
  uint64_t offset = 0;
  std::shared_ptr<const Pick> pick;

  explicit operator bool() const { return rows != 0; }
  uint64_t values() const { return uint64_t{rows} * columns; }
  uint64_t bytes() const { return encoded_size(type, values()); }
  // Only without a pick.
  TensorSlice take_rows(uint32_t first, uint32_t count) const {
    return {type, count, columns, part, offset + first * encoded_size(type, columns)};
  }
  // The whole rows that it is made from, in order, as slices without a pick.
  std::vector<TensorSlice> stored_rows() const;
  // Its columns can be cut after any multiple of so many items, each of `item_size` columns.
  uint32_t column_grain(uint32_t item_size) const;
};

// Each of these leaves an absent slice if there are no runs, or if the slice was absent.
void keep_rows(TensorSlice& slice, const Runs& runs);
// Throws an Error for a run that divides a block of quantized weights.
void keep_columns(TensorSlice& slice, const Runs& runs);
// Of a vector, which is a row, or a column if it is part of a fused one.
void keep_values(TensorSlice& vector, const Runs& runs);

}  // namespace shoal
