#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace shoal::fit {

// Called on the thread that asked for the work. Any of them may throw to stop it.
struct Listener {
  using Progress = std::function<void(std::string_view label, uint64_t done, uint64_t total)>;

  std::function<void(std::string_view)> notice, warning;
  Progress tokens;  // of a text, summed over layers, or of the vocabulary
  Progress bytes;
};

}  // namespace shoal::fit
