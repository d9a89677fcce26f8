#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace shoal {

// How patient a cluster is with its workers.
struct FaultOptions {
  // Within this, a node that has frozen or been cut off is noticed. Workers use it too.
  std::chrono::milliseconds heartbeat_timeout{5000};
  // The same for a worker whose heart beats while its compute thread is stuck.
  std::chrono::milliseconds hang_timeout{60000};
  std::chrono::milliseconds grace_period{1000};
  std::chrono::milliseconds grace_per_gb{1000};
  // How long requests wait for the workers that they need. Time spent loading does not count.
  std::chrono::milliseconds recovery_timeout = std::chrono::minutes(10);
  // The first probation of a worker that keeps failing, and the pause before anything that has
  // failed is tried again.
  std::chrono::milliseconds backoff{30000};
  // How long an automatic split's first plan waits for the remaining workers once some are here.
  std::chrono::milliseconds gather_time{3000};

  // How long to wait for a worker that held these weights, before moving them to the survivors.
  std::chrono::milliseconds grace_for(uint64_t weight_bytes) const {
    const auto longer = std::chrono::round<std::chrono::milliseconds>(
        grace_per_gb * (static_cast<double>(weight_bytes) / 1e9));
    return std::min(grace_period + longer, std::max(grace_period, recovery_timeout));
  }

  // The backoff, doubled so many times, up to a limit.
  std::chrono::milliseconds backoff_after(unsigned doublings) const {
    constexpr unsigned kMostDoublings = 6;
    return backoff * (1 << std::min(doublings, kMostDoublings));
  }

  // The same, but never so short that trying again would be a busy loop.
  std::chrono::milliseconds retry_after(unsigned doublings = 0) const {
    return std::max(backoff_after(doublings), std::chrono::milliseconds(500));
  }
};

}  // namespace shoal
