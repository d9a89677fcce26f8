#include "engine/gguf/header.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "engine/base/error.h"
#include "engine/base/numbers.h"
#include "engine/gguf/early_header.h"
#include "engine/gguf/stored_keys.h"

namespace shoal::gguf {
namespace {

static_assert(std::endian::native == std::endian::little);

// Far above any real model; they keep a forged header from costing gigabytes.
constexpr uint64_t kMaxEntries = 1 << 20;
constexpr uint64_t kMaxListItems = 1 << 23;
constexpr uint64_t kMaxNameBytes = 1 << 10;

std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

[[noreturn]] void fail_not_gguf(std::string_view file) {
  if (file.empty()) fail("the file is empty; download it again");
  if (file.starts_with("version https://git-lfs")) {
    fail("this is a Git LFS pointer, not the model; run `git lfs pull`, or use -hf");
  }
  const std::string_view start = file.substr(0, 256);
  const size_t first = start.find_first_not_of("\xef\xbb\xbf \t\r\n");
  if (file.size() > 8 && file[7] == '\0' && file[8] == '{') {
    fail("this is a safetensors file; make a GGUF of its folder with `shoal convert`");
  }
  // The hub gives some errors as a line of plain text.
  const bool is_short_text =
      file.size() == start.size() && std::ranges::all_of(start, [](char byte) {
        return byte == '\n' || (byte >= ' ' && byte <= '~');
      });
  if (is_short_text ||
      (first != std::string_view::npos && (start[first] == '<' || start[first] == '{'))) {
    fail("this is a saved web page or error message, not the model; download it again with -hf");
  }
  fail("this is not a GGUF file");
}

// The header goes on into bytes that the file has, but the parser was not given.
struct NotYetThere {};

class Parser {
 public:
  Parser(std::span<const std::byte> start, uint64_t file_size)
      : start_(as_text(start)), file_size_(file_size) {}

  Header parse() {
    if (take(std::min<uint64_t>(kMagic.size(), file_size_)) != kMagic) fail_not_gguf(start_);
    check_version(read<uint32_t>());
    const uint64_t tensors = read_count(kMaxEntries, "tensors");
    const uint64_t keys = read_count(kMaxEntries, "keys");

    Header header;
    for (uint64_t i = 0; i < keys; ++i) {
      const uint64_t begin = position_;
      const std::string_view key = read_name();
      header.metadata.add(key, read_value(key));
      keys_.push_back({key, start_.substr(begin, position_ - begin)});
    }
    for (uint64_t i = 0; i < tensors; ++i) header.tensors.push_back(read_tensor());
    place_tensors(header);
    return header;
  }

  // After `parse`.
  const std::vector<StoredKey>& keys() const { return keys_; }

 private:
  static void check_version(uint32_t version) {
    if (version == kVersion << 24) fail("this GGUF is big-endian; use a little-endian one");
    // Version 2 differs only in having no big-endian form.
    if (version != kVersion && version != 2) {
      fail("this is GGUF version ", version, "; Shoal reads versions 2 and 3");
    }
  }

  std::string_view take(uint64_t size) {
    if (size > file_size_ - position_) {
      fail("the file is truncated or damaged: its header goes on past its ", file_size_,
           " bytes; download it again");
    }
    if (size > start_.size() - position_) throw NotYetThere();
    position_ += size;
    return start_.substr(position_ - size, size);
  }

  template <typename T>
  T read() {
    T value;
    std::memcpy(&value, take(sizeof(T)).data(), sizeof(T));
    return value;
  }

  std::string_view read_string() { return take(read<uint64_t>()); }

  // Names are copied and quoted, so a damaged length must not make one of half the file.
  std::string_view read_name() {
    const std::string_view name = take(read_count(kMaxNameBytes, "bytes for a name"));
    if (name.empty() || std::ranges::any_of(name, [](unsigned char byte) { return byte < ' '; })) {
      fail("the header is damaged: the name at byte ", position_ - name.size(), " is not text");
    }
    return name;
  }

  uint64_t read_count(uint64_t most, std::string_view what) {
    const auto count = read<uint64_t>();
    if (count > most) fail("the header is damaged: it claims ", count, " ", what);
    return count;
  }

  double read_float(ValueType type) {
    return type == ValueType::kFloat32 ? read<float>() : read<double>();
  }

  int64_t read_integer(ValueType type, std::string_view key) {
    switch (type) {
      case ValueType::kBool:
      case ValueType::kUint8:
        return read<uint8_t>();
      case ValueType::kInt8:
        return read<int8_t>();
      case ValueType::kUint16:
        return read<uint16_t>();
      case ValueType::kInt16:
        return read<int16_t>();
      case ValueType::kUint32:
        return read<uint32_t>();
      case ValueType::kInt32:
        return read<int32_t>();
      case ValueType::kUint64:
      case ValueType::kInt64:
        return read<int64_t>();
      default:
        fail("the key ", key, " has the unreadable value type ", static_cast<uint32_t>(type));
    }
  }

  static bool is_float(ValueType type) {
    return type == ValueType::kFloat32 || type == ValueType::kFloat64;
  }

  Metadata::Value read_value(std::string_view key) {
    const auto type = read<ValueType>();
    if (type == ValueType::kArray) return read_list(key);
    if (type == ValueType::kString) return read_string();
    if (type == ValueType::kBool) return read<uint8_t>() != 0;
    if (is_float(type)) return read_float(type);
    return read_integer(type, key);
  }

  Metadata::Value read_list(std::string_view key) {
    const auto type = read<ValueType>();
    const uint64_t count = read_count(kMaxListItems - list_items_, "list items");
    list_items_ += count;
    const auto collect = [count](auto read_item) {
      std::vector<decltype(read_item())> items;
      for (uint64_t i = 0; i < count; ++i) items.push_back(read_item());
      return items;
    };
    if (type == ValueType::kString) return collect([&] { return read_string(); });
    if (is_float(type)) return collect([&] { return read_float(type); });
    return collect([&] { return read_integer(type, key); });
  }

  TensorInfo read_tensor() {
    TensorInfo tensor{.name = std::string(read_name())};
    const auto dimensions = read<uint32_t>();
    if (dimensions > kMaxDimensions) fail(tensor.name, " claims ", dimensions, " dimensions");
    uint64_t values = 1;
    for (uint32_t axis = 0; axis < dimensions; ++axis) {
      const auto extent = read<uint64_t>();
      if (extent == 0 || extent > kMaxTensorValues / values) {
        fail(tensor.name, " claims a dimension of ", extent);
      }
      tensor.shape.at(axis) = extent;
      values *= extent;
    }
    const auto type_id = read<uint32_t>();
    const std::optional<TypeInfo> type = find_type(type_id);
    if (!type) fail(tensor.name, " has the unknown type ", type_id);
    if (tensor.shape[0] % type->block_values != 0) {
      fail(tensor.name, " has rows of ", tensor.shape[0], " values, which ", type->name,
           "'s blocks of ", type->block_values, " do not divide");
    }
    tensor.type = type->type;
    tensor.bytes = encoded_size(tensor.type, values);
    tensor.offset = read<uint64_t>();
    return tensor;
  }

  // Makes offsets absolute, and checks that the file holds what the header promises.
  void place_tensors(Header& header) const {
    const auto alignment = header.metadata.get_or<int64_t>("general.alignment", kDefaultAlignment);
    const auto step = static_cast<uint64_t>(alignment);
    if (!std::has_single_bit(step) || step > (1U << 30)) {
      fail("the header is damaged: it claims an alignment of ", alignment);
    }
    header.data_offset = round_up(position_, step);

    std::vector<TensorInfo*> by_offset;
    by_offset.reserve(header.tensors.size());
    for (TensorInfo& tensor : header.tensors) by_offset.push_back(&tensor);
    std::ranges::sort(by_offset, {}, &TensorInfo::offset);
    uint64_t end = 0;
    for (TensorInfo* tensor : by_offset) {
      if (tensor->offset % step != 0 || tensor->offset > std::numeric_limits<int64_t>::max()) {
        fail(tensor->name, " claims the impossible offset ", tensor->offset);
      }
      tensor->offset += header.data_offset;
      if (tensor->offset < end) fail(tensor->name, " overlaps the tensor before it");
      end = tensor->offset + tensor->bytes;
    }
    if (end > file_size_) {
      fail("the file is truncated: expected ", end, " bytes, found ", file_size_,
           "; download it again");
    }
  }

  std::string_view start_;
  uint64_t file_size_;
  uint64_t position_ = 0;
  uint64_t list_items_ = 0;
  std::vector<StoredKey> keys_;
};

}  // namespace

Header parse_header(std::span<const std::byte> file) { return Parser(file, file.size()).parse(); }

std::vector<StoredKey> stored_keys(std::span<const std::byte> file) {
  Parser parser(file, file.size());
  parser.parse();
  return parser.keys();
}

std::optional<Header> parse_header_early(std::span<const std::byte> start, uint64_t file_size) {
  try {
    return Parser(start, file_size).parse();
  } catch (const NotYetThere&) {
    return std::nullopt;
  }
}

}  // namespace shoal::gguf
