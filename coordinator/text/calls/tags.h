#pragma once

#include <string_view>

namespace shoal {

// Either is empty where a dialect has none.
struct Tags {
  std::string_view open;
  std::string_view close;
};

}  // namespace shoal
