#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "engine/gguf/file.h"
#include "engine/model/config.h"
#include "engine/model/tensor_source.h"

namespace shoal {

// As messages show it.
std::string shape_text(const gguf::Shape& shape);

// The tensors that a file's header lists. Borrows the list.
class FileTensors final : public TensorSource {
 public:
  explicit FileTensors(std::span<const gguf::TensorInfo> tensors);

  // Of the model that has these tensors. Call it before any is taken.
  ModelConfig config(const gguf::Metadata& metadata, const RopeOverrides& rope) const;

  bool has(const std::string& name) const override { return left_.contains(name); }
  TensorSlice take(const std::string& name, uint32_t columns, uint32_t rows,
                   uint32_t stacked) override;
  TensorSlice take_reshaped(const std::string& name, uint32_t columns, uint32_t rows) override;
  TensorSlice take_first_rows(const std::string& name, uint32_t columns, uint32_t rows) override;
  TensorSlice take_integers(const std::string& name, uint32_t columns, uint32_t rows) override;
  void refuse_leftovers(const std::string& prefix) const override;

 private:
  const gguf::TensorInfo& peek(const std::string& name) const;
  TensorSlice take_as(const std::string& name, bool fits, const gguf::Shape& expected);
  TensorSlice take_weights(const std::string& name, bool fits, const gguf::Shape& expected);

  std::map<std::string, const gguf::TensorInfo*> left_;
};

}  // namespace shoal
