#include "coordinator/fit/model.h"

#include <algorithm>
#include <map>
#include <utility>

#include "coordinator/convert/gguf_source.h"
#include "coordinator/convert/output.h"
#include "coordinator/convert/recipe.h"
#include "engine/base/share_out.h"

namespace shoal::fit {
namespace {

std::string expert_count_key(const gguf::Metadata& metadata) {
  return concat(metadata.get<std::string_view>("general.architecture"), ".expert_count");
}

WeightType commonest_type(std::span<const hub::SourceTensor> tensors, const Types& types) {
  std::map<WeightType, uint64_t> weights;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (is_supported(types[i])) weights[types[i]] += tensors[i].values();
  }
  return std::ranges::max_element(weights, {}, [](const auto& each) { return each.second; })->first;
}

}  // namespace

Model::Model(const gguf::File& file)
    : file_(&file),
      metadata_(std::make_shared<gguf::Metadata>(file.metadata())),
      tensors_(hub::gguf_tensors(file)),
      experts_(read_layout(file).config.moe.experts) {}

Model Model::with_experts(uint32_t experts, std::vector<hub::SourceTensor> tensors) const {
  gguf::Metadata metadata = *metadata_;
  metadata.replace(expert_count_key(metadata), int64_t{experts});
  Model pruned = *this;
  pruned.metadata_ = std::make_shared<gguf::Metadata>(std::move(metadata));
  pruned.tensors_ = std::move(tensors);
  pruned.experts_ = experts;
  return pruned;
}

Types Model::types() const {
  Types all;
  for (const hub::SourceTensor& tensor : tensors_) all.push_back(tensor.type);
  return all;
}

Shard::Read Model::reader() const {
  return [this](uint32_t part, uint64_t offset, std::span<std::byte> bytes) {
    const hub::SourceTensor& tensor = tensors_.at(part);
    std::vector<std::byte> row(encoded_size(tensor.type, tensor.shape[0]));
    while (!bytes.empty()) {
      tensor.read_encoded(offset / row.size(), row);
      const size_t skipped = offset % row.size();
      const size_t taken = std::min(row.size() - skipped, bytes.size());
      std::copy_n(&row[skipped], taken, bytes.data());
      offset += taken;
      bytes = bytes.subspan(taken);
    }
  };
}

ModelLayout Model::layout_with(const Types& types) const {
  std::vector<gguf::TensorInfo> infos = hub::infos_of(tensors_);
  for (size_t i = 0; i < infos.size(); ++i) infos[i].type = types[i];
  return read_layout(*metadata_, infos);
}

gguf::Writer Model::writer(const Types& types) const {
  gguf::Writer out;
  hub::NewKeys changed;
  if (experts_ != 0) changed[expert_count_key(*metadata_)] = experts_;
  hub::copy_keys(*file_, changed, out);
  hub::add_file_type(commonest_type(tensors_, types), out);
  for (size_t i = 0; i < tensors_.size(); ++i) {
    const hub::SourceTensor& tensor = tensors_[i];
    out.add_tensor(tensor.name, types[i], tensor.shape, hub::encoded_rows(tensor, types[i]));
  }
  return out;
}

std::vector<std::byte> encode_rows(const hub::SourceTensor& tensor, WeightType type, uint64_t first,
                                   uint64_t count, unsigned threads) {
  const gguf::Writer::RowSource encode_row = hub::encoded_rows(tensor, type);
  const uint64_t row_bytes = encoded_size(type, tensor.shape[0]);
  std::vector<std::byte> blocks(count * row_bytes);
  share_out(count, threads, [&](size_t row, bool /*is_caller*/) {
    encode_row(first + row, std::span(blocks).subspan(row * row_bytes, row_bytes));
  });
  return blocks;
}

std::vector<float> embeddings_of(const hub::SourceTensor& table, WeightType type,
                                 std::span<const Token> tokens) {
  const size_t width = table.shape[0];
  std::vector<float> rows(tokens.size() * width);
  for (size_t i = 0; i < tokens.size(); ++i) {
    decode(type, encode_rows(table, type, tokens[i], 1, 1),
           std::span(rows).subspan(i * width, width));
  }
  return rows;
}

}  // namespace shoal::fit
