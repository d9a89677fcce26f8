#pragma once

#include <filesystem>
#include <string>

namespace shoal::cli {

// Points spdlog's default logger at standard error, which leaves standard output to reports.
void log_to_standard_error();

// From now on each line of the log is a JSON object. Call it before any other thread logs.
void log_as_json();
bool logs_json();

// One of spdlog's names, such as "warning".
void set_log_level(const std::string& level);
std::string log_level();

// Appends the log to this file too. Call it before `log_as_json`. Throws an Error if it cannot.
void log_also_to(const std::filesystem::path& file);

// Tells of the error that ends the process, on standard error and in any log file.
void report_fatal_error(const std::string& message);

// Tells the user that a flag does not do what they may expect.
void log_notice(const std::string& line);

}  // namespace shoal::cli
