#include "engine/gguf/writer.h"

#include <algorithm>
#include <atomic>
#include <type_traits>
#include <utility>

#include "engine/base/atomic_file.h"
#include "engine/base/error.h"
#include "engine/base/numbers.h"
#include "engine/base/share_out.h"

namespace shoal::gguf {
namespace {

constexpr uint64_t kBytesPerPiece = 1 << 20;

uint64_t aligned(uint64_t size) { return round_up<uint64_t>(size, kDefaultAlignment); }

ValueType type_of(bool /*value*/) { return ValueType::kBool; }
ValueType type_of(uint32_t /*value*/) { return ValueType::kUint32; }
ValueType type_of(int32_t /*value*/) { return ValueType::kInt32; }
ValueType type_of(float /*value*/) { return ValueType::kFloat32; }
ValueType type_of(const std::string& /*value*/) { return ValueType::kString; }
template <typename Item>
ValueType type_of(const std::vector<Item>& /*value*/) {
  return ValueType::kArray;
}

template <typename Scalar>
  requires std::is_scalar_v<Scalar>
void append(std::string& out, Scalar value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

void append(std::string& out, std::string_view text) {
  append<uint64_t>(out, text.size());
  out += text;
}

template <typename Item>
void append(std::string& out, const std::vector<Item>& items) {
  append(out, type_of(Item{}));
  append<uint64_t>(out, items.size());
  for (const Item& item : items) append(out, item);
}

}  // namespace

void Writer::add_key(std::string_view key, const Value& value) {
  append(encoded_keys_, key);
  std::visit(
      [this](const auto& held) {
        append(encoded_keys_, type_of(held));
        append(encoded_keys_, held);
      },
      value);
  ++key_count_;
}

void Writer::add_key(const StoredKey& key) {
  encoded_keys_ += key.entry;
  ++key_count_;
}

void Writer::add_tensor(std::string name, WeightType type, const Shape& shape, RowSource rows) {
  invariant(shape[0] != 0 && shape[0] % type_info(type).block_values == 0, "rows are whole blocks");
  const uint64_t bytes = encoded_size(type, shape[0] * shape[1] * shape[2] * shape[3]);
  tensors_.push_back({std::move(name), type, shape, 0, data_bytes(), bytes});
  row_sources_.push_back(std::move(rows));
}

uint64_t Writer::data_bytes() const {
  return tensors_.empty() ? 0 : aligned(tensors_.back().offset + tensors_.back().bytes);
}

std::string Writer::header() const {
  std::string out(kMagic);
  append(out, kVersion);
  append<uint64_t>(out, tensors_.size());
  append(out, key_count_);
  out += encoded_keys_;
  for (const TensorInfo& tensor : tensors_) {
    uint32_t dimensions = kMaxDimensions;
    while (dimensions > 1 && tensor.shape.at(dimensions - 1) == 1) --dimensions;
    append(out, tensor.name);
    append(out, dimensions);
    for (const uint64_t extent : std::span(tensor.shape).first(dimensions)) append(out, extent);
    append(out, tensor.type);
    append(out, tensor.offset);
  }
  out.resize(aligned(out.size()));
  return out;
}

std::vector<Writer::Piece> Writer::pieces() const {
  std::vector<Piece> all;
  for (size_t index = 0; index < tensors_.size(); ++index) {
    const TensorInfo& tensor = tensors_[index];
    const uint64_t row_bytes = encoded_size(tensor.type, tensor.shape[0]);
    const uint64_t all_rows = tensor.bytes / row_bytes;
    for (uint64_t row = 0; row < all_rows; row += all.back().rows) {
      const uint64_t rows = std::min(ceil_div(kBytesPerPiece, row_bytes), all_rows - row);
      all.push_back({index, row, rows, tensor.offset + row * row_bytes, rows * row_bytes});
    }
    all.back().bytes += aligned(tensor.bytes) - tensor.bytes;
  }
  return all;
}

std::vector<std::byte> Writer::make(const Piece& piece) const {
  const TensorInfo& tensor = tensors_[piece.tensor];
  const uint64_t row_bytes = encoded_size(tensor.type, tensor.shape[0]);
  std::vector<std::byte> bytes(piece.bytes);
  for (uint64_t row = 0; row < piece.rows; ++row) {
    row_sources_[piece.tensor](piece.first_row + row,
                               std::span(bytes).subspan(row * row_bytes, row_bytes));
  }
  return bytes;
}

void Writer::write(const std::filesystem::path& path, unsigned threads, const Progress& progress,
                   mode_t permissions) const {
  const std::string head = header();
  AtomicFile file(path, head.size() + data_bytes(), permissions);
  file.write(0, std::as_bytes(std::span(head)));

  const std::vector<Piece> all = pieces();
  std::atomic<uint64_t> done = 0;
  progress(0, data_bytes());
  share_out(all.size(), threads, [&](size_t i, bool is_caller) {
    file.write(head.size() + all[i].offset, make(all[i]));
    done += all[i].bytes;
    if (is_caller) progress(done, data_bytes());
  });
  progress(done, data_bytes());
  file.commit();
}

}  // namespace shoal::gguf
