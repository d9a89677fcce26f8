// What every command that writes a model does.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "coordinator/convert/source_tensor.h"
#include "engine/gguf/writer.h"

namespace shoal::hub {

// A tensor's `part` is its place among them, and it lies at that part's start.
std::vector<gguf::TensorInfo> infos_of(std::span<const SourceTensor> tensors);

// Rows that have the type already are copied, since encoding them again could only lose. The
// result throws an Error for a value that the type cannot hold. It borrows the tensor.
gguf::Writer::RowSource encoded_rows(const SourceTensor& tensor, WeightType type);

// Adds the keys that say how a file is quantized, for one that is mostly of that type.
void add_file_type(WeightType type, gguf::Writer& out);

// Throws an Error if the two are one file.
void refuse_to_replace(const std::filesystem::path& input, const std::filesystem::path& output);

// For an output whose name the user did not choose. Throws an Error if there is such a file.
void refuse_if_taken(const std::filesystem::path& output);

// Whoever may not read one of `inputs` may not read what is made from them. A group's right carries
// over only if the output will belong to that same group.
mode_t permissions_after(std::span<const std::filesystem::path> inputs,
                         const std::filesystem::path& output);

}  // namespace shoal::hub
