#include "coordinator/convert/safetensors.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>
#include <functional>
#include <numeric>
#include <set>

#include "coordinator/convert/json_value.h"
#include "engine/base/error.h"
#include "engine/base/mapped_file.h"
#include "engine/gguf/format.h"

namespace shoal::hub {
namespace {

// The format's own limit.
constexpr uint64_t kMaxHeaderBytes = 100'000'000;

// A file is the length of its header, that header in JSON, and the tensors.
std::string_view find_header(std::string_view file, const std::string& path) {
  if (file.starts_with("version https://git-lfs")) {
    fail(path, " is a Git LFS pointer, not the weights; run `git lfs pull` in its repository");
  }
  uint64_t length = 0;
  if (file.size() <= sizeof(length)) fail(path, " is empty or cut short; download it again");
  std::memcpy(&length, file.data(), sizeof(length));
  file.remove_prefix(sizeof(length));
  if (length > kMaxHeaderBytes || !file.starts_with('{')) fail(path, " is not a safetensors file");
  if (length > file.size()) fail(path, " is truncated inside its header; download it again");
  return file.substr(0, length);
}

WeightType read_type(const JsonValue& dtype) {
  for (const WeightType type : {WeightType::kF32, WeightType::kF16, WeightType::kBF16}) {
    if (dtype.text() == type_info(type).name) return type;
  }
  dtype.reject("is ", dtype.text(), "; only F32, F16 and BF16 weights can be converted");
}

std::vector<uint64_t> read_shape(const JsonValue& shape) {
  std::vector<uint64_t> extents;
  uint64_t values = 1;
  for (const JsonValue& item : shape.items()) {
    const uint64_t extent = item.size();
    if (extent == 0 || extent > gguf::kMaxTensorValues / values) item.reject("cannot be ", extent);
    values *= extents.emplace_back(extent);
  }
  if (extents.empty()) extents.push_back(1);
  return extents;
}

void add_shard(const std::filesystem::path& path, StoredTensors& tensors) {
  const MappedFile mapping(path);
  const uint64_t file_bytes = mapping.bytes().size();
  const std::string_view header =
      find_header({reinterpret_cast<const char*>(mapping.bytes().data()), file_bytes}, path);
  const uint64_t data_offset = sizeof(uint64_t) + header.size();
  // Weights are read, not mapped, so that they never count towards this process's memory.
  const auto file = std::make_shared<FileDescriptor>(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!*file) fail_with_errno("cannot open ", path.string());

  std::multimap<uint64_t, uint64_t> stretches;
  for (const auto& [name, entry] : JsonValue::parse(header, path).members()) {
    if (name == "__metadata__") continue;
    // Older versions of transformers saved the numbers from 0 up, as I64, beside BERT's weights.
    const bool is_weight = !name.ends_with("position_ids");
    StoredTensor tensor{.label = concat(path.string(), ": ", name),
                        .type = is_weight ? read_type(entry["dtype"]) : WeightType::kF32,
                        .shape = read_shape(entry["shape"]),
                        .file = file};
    const uint64_t values = tensor.rows() * tensor.columns();
    const uint64_t bytes = is_weight ? encoded_size(tensor.type, values) : values * sizeof(int64_t);
    const std::vector<JsonValue> ends = entry["data_offsets"].items();
    if (ends.size() != 2 || ends[0].size() > INT64_MAX ||
        ends[0].size() + bytes != ends[1].size()) {
      entry["data_offsets"].reject("do not span the ", bytes, " bytes that the shape calls for");
    }
    tensor.offset = data_offset + ends[0].size();
    stretches.emplace(tensor.offset, bytes);
    if (is_weight && !tensors.emplace(name, std::move(tensor)).second)
      entry.reject("is in two shards");
  }

  uint64_t end = data_offset;
  for (const auto& [offset, bytes] : stretches) {
    if (offset != end) fail(path.string(), " is damaged: its tensors overlap or leave gaps");
    end += bytes;
  }
  if (end > file_bytes) {
    fail(path.string(), " is truncated: expected ", end, " bytes, found ", file_bytes,
         "; download it again");
  }
}

std::set<std::string> shard_names(const std::filesystem::path& folder) {
  const std::string whole = "model.safetensors";
  if (std::filesystem::exists(folder / whole)) return {whole};
  if (!std::filesystem::exists(folder / kShardIndexFile)) {
    fail(folder.string(), " has neither ", whole, " nor ", kShardIndexFile,
         "; only safetensors weights can be converted");
  }
  std::set<std::string> names;
  for (const auto& entry : JsonValue::read(folder / kShardIndexFile)["weight_map"].members()) {
    const JsonValue& shard = entry.second;
    if (shard.text().find('/') != std::string::npos) shard.reject("names a file in another folder");
    names.insert(shard.text());
  }
  return names;
}

}  // namespace

uint64_t StoredTensor::rows() const {
  return std::accumulate(shape.begin(), shape.end() - 1, uint64_t{1}, std::multiplies());
}

void StoredTensor::read_row(uint64_t row, std::span<float> values) const {
  invariant(row < rows() && values.size() == columns(), "the row is the tensor's");
  std::vector<std::byte> stored(encoded_size(type, columns()));
  const auto position = static_cast<off_t>(offset + row * stored.size());
  const ssize_t bytes = pread(file->get(), stored.data(), stored.size(), position);
  if (bytes < 0) fail_with_errno("cannot read ", label);
  if (bytes != std::ssize(stored)) fail(label, " was cut short while it was being read");
  decode(type, stored, values);
}

StoredTensors open_safetensors(const std::filesystem::path& folder) {
  StoredTensors tensors;
  for (const std::string& name : shard_names(folder)) add_shard(folder / name, tensors);
  return tensors;
}

}  // namespace shoal::hub
