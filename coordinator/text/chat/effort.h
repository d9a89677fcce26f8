// How hard a model is asked to think. Each template takes only some of the levels.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace shoal {

enum class Effort : uint8_t { kNone, kMinimal, kLow, kMedium, kHigh, kExtraHigh, kMax };

inline constexpr auto kEffortNames =
    std::to_array<std::string_view>({"none", "minimal", "low", "medium", "high", "xhigh", "max"});

inline std::string_view name_of(Effort effort) { return kEffortNames[static_cast<size_t>(effort)]; }
std::optional<Effort> effort_named(std::string_view name);

// Of two that are equally near, the higher. kNone only if it is wanted. `taken` is ascending.
std::optional<Effort> nearest_effort(Effort wanted, std::span<const Effort> taken);

}  // namespace shoal
