#pragma once

#include <string>

#include "cli/flags/reply_flags.h"
#include "coordinator/cluster/options.h"
#include "coordinator/gateway/catalog.h"

namespace shoal::cli {

// What a gateway needs of a model, but for its cluster. With `defers_text`, its vocabulary and its
// template are read only when they are needed, and their faults are not known before. The file must
// outlive the result. Throws an Error for a model that cannot be used.
gateway::Listing listing_of(const gguf::File& file, const std::string& name,
                            const ModelOptions& options, const ReplyFlags& replies,
                            bool defers_text = false);

}  // namespace shoal::cli
