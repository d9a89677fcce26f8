// Turning a checkpoint's tokenizer into GGUF keys.
#pragma once

#include <cstdint>
#include <filesystem>

#include "coordinator/convert/json_value.h"
#include "engine/gguf/writer.h"

namespace shoal::hub {

// Fills the vocabulary up to `size`, the rows of the embedding. `config` and `generation` may name
// tokens that the tokenizer's own files do not. Throws an Error for a tokenizer that GGUF's keys
// would not describe truly.
void add_vocabulary(const std::filesystem::path& folder, uint32_t size, const JsonValue& config,
                    const JsonValue& generation, gguf::Writer& out);

}  // namespace shoal::hub
