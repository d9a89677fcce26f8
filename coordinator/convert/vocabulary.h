// Turning a checkpoint's tokenizer into GGUF keys.
#pragma once

#include <cstdint>
#include <filesystem>

#include "coordinator/convert/json_value.h"
#include "engine/gguf/writer.h"

namespace shoal::hub {

// Fills the vocabulary up to the rows of the embedding. `config` and `generation` may name tokens
// that the tokenizer's own files do not. With `closes_texts`, any token that the tokenizer puts
// behind a text is the EOS. Throws an Error for a tokenizer that GGUF's keys would not describe
// truly.
void add_vocabulary(const std::filesystem::path& folder, const JsonValue& config,
                    const JsonValue& generation, bool closes_texts, gguf::Writer& out);

}  // namespace shoal::hub
