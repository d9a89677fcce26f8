#pragma once

#include "cli/flags/flags.h"
#include "coordinator/planner/planner.h"

namespace shoal::cli {

// --spec-type, and the limits on drafts.
void declare_draft_flags(Flags& flags, DraftOptions& options);

}  // namespace shoal::cli
