#include "coordinator/text/chat/effort.h"

#include <algorithm>
#include <cstdlib>

namespace shoal {

std::optional<Effort> effort_named(std::string_view name) {
  const auto* found = std::ranges::find(kEffortNames, name);
  if (found == kEffortNames.end()) return std::nullopt;
  return static_cast<Effort>(found - kEffortNames.begin());
}

std::optional<Effort> nearest_effort(Effort wanted, std::span<const Effort> taken) {
  const auto distance = [wanted](Effort level) {
    return std::abs(static_cast<int>(level) - static_cast<int>(wanted));
  };
  std::optional<Effort> nearest;
  for (const Effort level : taken) {
    if (level == Effort::kNone && wanted != Effort::kNone) continue;
    if (!nearest || distance(level) <= distance(*nearest)) nearest = level;
  }
  return nearest;
}

}  // namespace shoal
