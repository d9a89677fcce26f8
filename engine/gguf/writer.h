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

#include "engine/base/disk_file.h"
#include "engine/gguf/header.h"
#include "engine/gguf/stored_keys.h"

namespace shoal::gguf {

// Describes a GGUF file, then writes it a row at a time, so no tensor is ever whole in memory.
// One thread at a time may call.
class Writer {
 public:
  using Value = std::variant<bool, uint32_t, int32_t, float, std::string, std::vector<int32_t>,
                             std::vector<std::string>>;
  // Fills in one row, encoded in the tensor's type. Several threads call it at once.
  using RowSource = std::function<void(uint64_t row, std::span<std::byte> encoded)>;
  // Told the bytes of tensors written so far and in all, on the thread that called `write`.
  using Progress = std::function<void(uint64_t done, uint64_t total)>;

  void add_key(std::string_view key, const Value& value);
  void add_key(const StoredKey& key);
  void add_tensor(std::string name, WeightType type, const Shape& shape, RowSource rows);

  std::string header() const;
  uint64_t file_bytes() const { return header().size() + data_bytes(); }

  // The file appears whole or not at all, also if a callback throws or the process is killed.
  // Zero threads means one for each processor.
  void write(const std::filesystem::path& path, unsigned threads, const Progress& progress,
             mode_t permissions = kForAnyone) const;

 private:
  // Rows of one tensor, for one thread to make and write.
  struct Piece {
    size_t tensor = 0;
    uint64_t first_row = 0;
    uint64_t rows = 0;
    uint64_t offset = 0;  // from the end of the header
    uint64_t bytes = 0;   // with the padding after a tensor's last row
  };

  uint64_t data_bytes() const;
  std::vector<Piece> pieces() const;
  std::vector<std::byte> make(const Piece& piece) const;

  std::string encoded_keys_;
  uint64_t key_count_ = 0;
  std::vector<TensorInfo> tensors_;  // whose offsets count from the end of the header
  std::vector<RowSource> row_sources_;
};

}  // namespace shoal::gguf
