// The terms on which a model is loaded.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

namespace shoal {

using VisitId = uint64_t;

struct StayRules {
  bool is_pinned = true;       // it is loaded from the start, and never unloaded
  bool starts_loaded = false;  // of one that is not pinned
  std::optional<std::chrono::seconds> most_idle_time;
};

enum class Presence : uint8_t { kUnloaded, kLoading, kLoaded };

}  // namespace shoal
