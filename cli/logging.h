#pragma once

#include <string>

namespace shoal::cli {

// Points spdlog's default logger at standard error, which leaves standard output to reports.
void log_to_standard_error();

// One of spdlog's names, such as "warning".
void set_log_level(const std::string& level);
std::string log_level();

}  // namespace shoal::cli
