#pragma once

#include <iomanip>
#include <string>

#include "engine/base/error.h"

namespace shoal {

// A number of bytes for people to read, such as "512.0 MiB" or "1.5 GiB".
inline std::string size_text(double bytes) {
  const bool large = bytes >= 0x1p30;
  return concat(std::fixed, std::setprecision(1), bytes / (large ? 0x1p30 : 0x1p20),
                large ? " GiB" : " MiB");
}

}  // namespace shoal
