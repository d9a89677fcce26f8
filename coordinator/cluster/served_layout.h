#pragma once

#include "coordinator/cluster/options.h"
#include "engine/model/layout.h"

namespace shoal {

// The model as a cluster with these options runs it, with any draft model or head from the other
// file. Throws an Error that says what is wrong with either, or why the one cannot draft for the
// other.
ModelLayout layout_to_serve(const gguf::File& file, const ModelOptions& options);

}  // namespace shoal
