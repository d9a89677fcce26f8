#pragma once

#include <cstdint>
#include <iomanip>
#include <random>
#include <string>
#include <string_view>

#include "engine/base/error.h"

namespace shoal {

// Unguessable, and never zero.
inline uint64_t random_id() {
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>(1)(source);
}

// The prefix and sixteen hexadecimal digits.
inline std::string random_id(std::string_view prefix) {
  return concat(prefix, std::hex, std::setfill('0'), std::setw(16), random_id());
}

}  // namespace shoal
