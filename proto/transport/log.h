// Lines for the process's log, without its library's headers.
#pragma once

#include <string>

#include "engine/base/error.h"

namespace shoal {

void write_log_line(bool warning, const std::string& line);

template <typename... Parts>
void log_info(const Parts&... parts) {
  write_log_line(false, concat(parts...));
}

template <typename... Parts>
void log_warning(const Parts&... parts) {
  write_log_line(true, concat(parts...));
}

}  // namespace shoal
