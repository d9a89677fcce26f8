#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "coordinator/convert/source_tensor.h"
#include "engine/gguf/file.h"
#include "engine/gguf/writer.h"
#include "engine/runtime/shard.h"

namespace shoal::fit {

using Types = std::vector<WeightType>;  // one for each tensor

// A GGUF model, or a pruned one that is in no file yet. It holds no weights, and reads them when it
// is asked. The file must outlive it. Any thread may call.
class Model {
 public:
  // Throws an Error if Shoal cannot run it.
  explicit Model(const gguf::File& file);

  // The same keys but for the count of experts, and these tensors.
  Model with_experts(uint32_t experts, std::vector<hub::SourceTensor> tensors) const;

  uint32_t experts() const { return experts_; }  // in each layer that routes
  std::span<const hub::SourceTensor> tensors() const { return tensors_; }
  std::span<hub::SourceTensor> tensors() { return tensors_; }
  Types types() const;

  // A slice's `part` is the place of its tensor. `reader` reads them, and borrows this.
  ModelLayout layout() const { return layout_with(types()); }
  Shard::Read reader() const;

  // Of the file that it would be with those types. The writer borrows this.
  ModelLayout layout_with(const Types& types) const;
  gguf::Writer writer(const Types& types) const;

 private:
  const gguf::File* file_;
  std::shared_ptr<const gguf::Metadata> metadata_;
  std::vector<hub::SourceTensor> tensors_;
  uint32_t experts_;
};

// So many of a tensor's rows in `type`, on so many threads.
std::vector<std::byte> encode_rows(const hub::SourceTensor& tensor, WeightType type, uint64_t first,
                                   uint64_t count, unsigned threads);

// The tokens' rows of an embedding, as they would be if it had that type.
std::vector<float> embeddings_of(const hub::SourceTensor& table, WeightType type,
                                 std::span<const Token> tokens);

}  // namespace shoal::fit
