// Finding a language model's tensors, whatever they were wrapped in when they were saved.
#pragma once

#include "coordinator/convert/safetensors.h"

namespace shoal::hub {

// The language model's tensors, under the names that a plain, text-only checkpoint gives them.
// Throws an Error if two come to the same name.
StoredTensors language_tensors(const StoredTensors& all);

}  // namespace shoal::hub
