#include "proto/transport/log.h"

#include <spdlog/spdlog.h>

namespace shoal {

void write_log_line(bool warning, const std::string& line) {
  spdlog::default_logger_raw()->log(warning ? spdlog::level::warn : spdlog::level::info,
                                    spdlog::string_view_t(line));
}

}  // namespace shoal
