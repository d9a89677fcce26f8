#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/model/tensor_source.h"

namespace shoal::check {

// A table that names `used` distinct experts for each token.
inline std::vector<uint32_t> made_up_routes(uint32_t tokens, uint32_t used, uint32_t experts) {
  std::vector<uint32_t> table;
  for (uint32_t token = 0; token < tokens; ++token) {
    for (uint32_t rank = used; rank-- != 0;) table.push_back((3 * token + rank) % experts);
  }
  return table;
}

// Has whatever is asked for, and nothing that is optional. As in real files, routers and vectors
// are floats, and rows that the type's blocks do not divide take a type with smaller ones.
class MadeUpTensors final : public TensorSource {
 public:
  explicit MadeUpTensors(WeightType type) : type_(type) {}

  bool has(const std::string& /*name*/) const override { return false; }
  TensorSlice take(const std::string& name, uint32_t columns, uint32_t rows,
                   uint32_t /*stacked*/) override {
    const bool floats = rows == 1 || name.find("ffn_gate_inp") != std::string::npos;
    for (const WeightType type : {type_, WeightType::kQ4_0}) {
      if (!floats && columns % type_info(type).block_values == 0) return {type, rows, columns};
    }
    return {WeightType::kF32, rows, columns};
  }
  TensorSlice take_reshaped(const std::string& name, uint32_t columns, uint32_t rows) override {
    return take(name, columns, rows, 1);
  }
  TensorSlice take_first_rows(const std::string& name, uint32_t columns, uint32_t rows) override {
    return take(name, columns, rows, 1);
  }
  TensorSlice take_integers(const std::string& /*name*/, uint32_t columns, uint32_t rows) override {
    return {WeightType::kI32, rows, columns};
  }
  void refuse_leftovers(const std::string& /*prefix*/) const override {}

 private:
  WeightType type_;
};

}  // namespace shoal::check
