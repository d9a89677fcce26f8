#pragma once

#include <utility>

#include "engine/runtime/shard.h"
#include "engine/runtime/table.h"

namespace shoal {

// Reads each row from the model's file as it is asked for.
class PlainTable final : public Table {
 public:
  PlainTable(Shard::Read read, TensorSlice slice)
      : read_(std::move(read)), slice_(std::move(slice)) {}

  void read(std::span<const uint32_t> rows, std::span<std::byte> to) override {
    for (const uint32_t index : rows) {
      const TensorSlice row = slice_.take_rows(index, 1);
      read_(row.part, row.offset, to.first(row.bytes()));
      to = to.subspan(row.bytes());
    }
  }

 private:
  Shard::Read read_;
  TensorSlice slice_;
};

}  // namespace shoal
