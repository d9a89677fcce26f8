// A GGUF model as the input of a conversion.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "coordinator/convert/source_tensor.h"
#include "engine/gguf/file.h"
#include "engine/gguf/writer.h"

namespace shoal::hub {

using NewKeys = std::map<std::string, gguf::Writer::Value, std::less<>>;

// All but those that describe the file rather than the model. `instead` takes the place of some.
void copy_keys(const gguf::File& file, const NewKeys& instead, gguf::Writer& out);

// Of all the parts. They are read, not mapped, so that they never count as resident memory.
std::vector<SourceTensor> gguf_tensors(const gguf::File& file);

}  // namespace shoal::hub
