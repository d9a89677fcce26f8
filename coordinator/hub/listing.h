#pragma once

#include <string>

#include "coordinator/hub/hub.h"
#include "coordinator/hub/reference.h"

namespace shoal::hub {

// Asks the hub what the main branch holds. Every commit, path and hash in the result is safe to
// build a path from; a hash is empty where the hub withholds it.
Revision fetch_listing(const std::string& repository, const Settings& settings,
                       const Observer& observer);

}  // namespace shoal::hub
