#include "engine/gguf/writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <random>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/file_descriptor.h"
#include "engine/base/numbers.h"

namespace shoal::gguf {
namespace {

constexpr uint64_t kBytesPerWrite = 1 << 20;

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

// A file that takes its name only once it is complete. Until then it has none at all, where the
// file system allows, so that even a killed process leaves nothing behind.
class Draft {
 public:
  explicit Draft(const std::filesystem::path& path)
      : path_(path), scratch_path_(concat(path_, ".partial-", std::random_device()())) {
    if (std::filesystem::is_directory(path)) fail("cannot write ", path_, ": it is a folder");
    const std::filesystem::path folder = std::filesystem::absolute(path).parent_path();
    file_ = FileDescriptor(open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kMode));
    nameless_ = static_cast<bool>(file_);
    if (nameless_) return;
    file_ =
        FileDescriptor(open(scratch_path_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, kMode));
    check(static_cast<bool>(file_));
  }
  ~Draft() { unlink(scratch_path_.c_str()); }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  void append(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      const ssize_t written = ::write(file_.get(), bytes.data(), bytes.size());
      check(written >= 0 || errno == EINTR);
      if (written > 0) bytes = bytes.subspan(static_cast<size_t>(written));
    }
  }

  void commit() {
    check(fsync(file_.get()) == 0);
    if (nameless_) {
      const std::string self = concat("/proc/self/fd/", file_.get());
      check(linkat(AT_FDCWD, self.c_str(), AT_FDCWD, scratch_path_.c_str(), AT_SYMLINK_FOLLOW) ==
            0);
    }
    check(std::rename(scratch_path_.c_str(), path_.c_str()) == 0);
  }

 private:
  static constexpr mode_t kMode = 0666;

  void check(bool succeeded) const {
    if (!succeeded) fail_with_errno("cannot write ", path_);
  }

  std::string path_;
  std::string scratch_path_;
  FileDescriptor file_;
  bool nameless_ = false;
};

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

void Writer::write(const std::filesystem::path& path, const Progress& progress) const {
  Draft file(path);
  const std::string head = header();
  file.append(std::as_bytes(std::span(head)));

  std::vector<std::byte> pending;
  uint64_t done = 0;
  const auto flush = [&] {
    file.append(pending);
    done += pending.size();
    pending.clear();
    progress(done, data_bytes());
  };
  for (size_t index = 0; index < tensors_.size(); ++index) {
    const TensorInfo& tensor = tensors_[index];
    const uint64_t row_bytes = encoded_size(tensor.type, tensor.shape[0]);
    for (uint64_t row = 0; row < tensor.bytes / row_bytes; ++row) {
      if (pending.size() >= kBytesPerWrite) flush();
      pending.resize(pending.size() + row_bytes);
      row_sources_[index](row, std::span(pending).last(row_bytes));
    }
    pending.resize(pending.size() + aligned(tensor.bytes) - tensor.bytes);
  }
  flush();
  file.commit();
}

}  // namespace shoal::gguf
