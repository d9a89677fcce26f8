// The flags that say how long to wait: for a silent worker, for its return, and for a drain.
#pragma once

#include <chrono>

#include "cli/flags/flags.h"

namespace shoal {
struct FaultOptions;
}

namespace shoal::cli {

// Within the 30 s that Kubernetes allows by default.
inline constexpr std::chrono::milliseconds kDefaultDrainTimeout{25000};

void declare_fault_flags(Flags& flags, FaultOptions& options);
void declare_drain_flag(Flags& flags, std::chrono::milliseconds& timeout);

}  // namespace shoal::cli
