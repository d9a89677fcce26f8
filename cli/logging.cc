#include "cli/logging.h"

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

namespace shoal::cli {

void log_to_standard_error() {
  spdlog::set_default_logger(spdlog::stderr_color_mt("shoal"));
  spdlog::set_pattern("%Y-%m-%d %H:%M:%S.%e %^%-5l%$ %v");
}

void set_log_level(const std::string& level) { spdlog::set_level(spdlog::level::from_str(level)); }

std::string log_level() { return spdlog::level::to_string_view(spdlog::get_level()).data(); }

}  // namespace shoal::cli
