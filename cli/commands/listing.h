#pragma once

#include <string>

#include "cli/flags/reply_flags.h"
#include "coordinator/cluster/options.h"
#include "coordinator/gateway/catalog.h"

namespace shoal::cli {

// What a gateway needs of a model, but for its cluster. A model that is loaded from the start has
// its vocabulary and template read at once, so that their faults are known at once. The file must
// outlive the result. Throws an Error for a model that cannot be used.
gateway::Listing listing_of(const gguf::File& file, const std::string& name,
                            const ModelOptions& options, const ReplyFlags& replies);

}  // namespace shoal::cli
