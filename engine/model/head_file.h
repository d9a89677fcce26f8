// An MTP head in a file of its own, beside a model whose file has the rest.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/model/layout.h"

namespace shoal {

// In a layout, the parts of the head's file are numbered from here, past those of any model.
inline constexpr uint32_t kFirstPartOfHead = 1 << 20;

bool holds_only_a_head(std::span<const gguf::TensorInfo> tensors);

// The model's layout, with that head in place of any of its own. The head's file may have copies of
// the model's embedding and output matrix, which are left there. Throws an Error that says why the
// head does not fit.
ModelLayout read_layout_with_head(const gguf::File& file, const gguf::File& head_file,
                                  const RopeOverrides& rope = {});

inline bool has_head_file(const ModelLayout& layout) {
  return layout.mtp && layout.mtp->projection.part >= kFirstPartOfHead;
}

// Takes those that lie in the head's file out of `slices`, and gives them that file's own numbers.
std::vector<TensorSlice> extract_head_slices(std::vector<TensorSlice>& slices);

}  // namespace shoal
