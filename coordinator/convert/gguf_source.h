// A GGUF model as the input of a conversion.
#pragma once

#include <string>
#include <vector>

#include "coordinator/convert/source_tensor.h"
#include "engine/gguf/file.h"
#include "engine/gguf/writer.h"

namespace shoal::hub {

// All but those that describe the file rather than the model. Unless `name` is empty, it
// becomes the model's.
void copy_keys(const gguf::File& file, const std::string& name, gguf::Writer& out);

// Of all the parts. They are read, not mapped, so that they never count as resident memory.
std::vector<SourceTensor> gguf_tensors(const gguf::File& file);

}  // namespace shoal::hub
