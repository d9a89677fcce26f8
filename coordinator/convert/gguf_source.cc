#include "coordinator/convert/gguf_source.h"

#include <memory>

#include "engine/base/disk_file.h"
#include "engine/base/error.h"
#include "engine/gguf/stored_keys.h"

namespace shoal::hub {

void copy_keys(const gguf::File& file, const NewKeys& instead, gguf::Writer& out) {
  for (const gguf::StoredKey& key : gguf::stored_keys(file.parts()[0].mapping.bytes())) {
    const bool of_the_file = key.name.starts_with("split.") || key.name == "general.alignment" ||
                             key.name == "general.file_type" ||
                             key.name == "general.quantization_version";
    if (!of_the_file && !instead.contains(key.name)) out.add_key(key);
  }
  for (const auto& [name, value] : instead) out.add_key(name, value);
}

std::vector<SourceTensor> gguf_tensors(const gguf::File& file) {
  std::vector<std::shared_ptr<const DiskFile>> parts;
  for (const gguf::File::Part& part : file.parts()) {
    parts.push_back(std::make_shared<DiskFile>(part.mapping.path(), DiskFile::Mode::kRead));
  }
  std::vector<SourceTensor> tensors;
  for (const gguf::TensorInfo& info : file.tensors()) {
    const auto read_encoded = [part = parts[info.part], offset = info.offset](
                                  uint64_t row, std::span<std::byte> encoded) {
      part->read(offset + row * encoded.size(),
                 {reinterpret_cast<char*>(encoded.data()), encoded.size()});
    };
    const auto read = [read_encoded, type = info.type](uint64_t row, std::span<float> values) {
      std::vector<std::byte> encoded(encoded_size(type, values.size()));
      read_encoded(row, encoded);
      decode(type, encoded, values);
    };
    tensors.push_back({.label = concat(parts[info.part]->path().string(), ": ", info.name),
                       .shape = info.shape,
                       .read = read,
                       .name = info.name,
                       .type = info.type,
                       .read_encoded = read_encoded});
  }
  return tensors;
}

}  // namespace shoal::hub
