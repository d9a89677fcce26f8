#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "engine/gguf/header.h"

namespace shoal::gguf {

// Describes a GGUF file, then writes it a row at a time, so no tensor is ever whole in memory.
// One thread at a time may call.
class Writer {
 public:
  using Value = std::variant<bool, uint32_t, int32_t, float, std::string, std::vector<int32_t>,
                             std::vector<std::string>>;
  // Fills in one row, encoded in the tensor's type.
  using RowSource = std::function<void(uint64_t row, std::span<std::byte> encoded)>;
  // Told the bytes of tensors written so far and in all.
  using Progress = std::function<void(uint64_t done, uint64_t total)>;

  void add_key(std::string_view key, const Value& value);
  void add_tensor(std::string name, WeightType type, const Shape& shape, RowSource rows);

  // Their offsets count from the end of the header.
  std::span<const TensorInfo> tensors() const { return tensors_; }
  std::string header() const;

  // The file appears whole or not at all, also if a callback throws or the process is killed.
  void write(const std::filesystem::path& path, const Progress& progress) const;

 private:
  uint64_t data_bytes() const;

  std::string encoded_keys_;
  uint64_t key_count_ = 0;
  std::vector<TensorInfo> tensors_;
  std::vector<RowSource> row_sources_;
};

}  // namespace shoal::gguf
