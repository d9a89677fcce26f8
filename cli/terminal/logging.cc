#include "cli/terminal/logging.h"

#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/basic_file_sink.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <ctime>
#include <iostream>
#include <nlohmann/json.hpp>
#include <vector>

#include "cli/terminal/terminal.h"
#include "coordinator/gateway/telemetry/request_log.h"
#include "engine/base/error.h"

namespace shoal::cli {
namespace {

constexpr const char* kLinePattern = "%Y-%m-%d %H:%M:%S.%e %^%-5l%$ %v";

// The members of a line's object that follow its time and level.
class JsonMembers final : public spdlog::custom_flag_formatter {
 public:
  void format(const spdlog::details::log_msg& entry, const std::tm& /*time*/,
              spdlog::memory_buf_t& line) override {
    std::string object(entry.payload.begin(), entry.payload.end());
    if (entry.logger_name != gateway::kFieldsLogger) {
      object = nlohmann::json{{"message", object}}.dump(-1, ' ', false,
                                                        nlohmann::json::error_handler_t::replace);
    }
    line.append(std::string_view(object).substr(1, object.size() - 2));
  }

  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<JsonMembers>();
  }
};

}  // namespace

void log_to_standard_error() {
  spdlog::set_default_logger(spdlog::stderr_color_mt("shoal"));
  // A line takes the place of any progress bar, which then draws itself again below it.
  const std::string erase(terminal_columns(STDERR_FILENO) > 0 ? kEraseLine : "");
  spdlog::set_pattern(erase + kLinePattern);
}

void log_also_to(const std::filesystem::path& file) {
  try {
    auto sink = std::make_shared<spdlog::sinks::basic_file_sink_mt>(file.string());
    sink->set_pattern(kLinePattern);
    spdlog::default_logger()->sinks().push_back(std::move(sink));
    spdlog::flush_on(spdlog::level::debug);
  } catch (const spdlog::spdlog_ex& error) {
    fail(error.what());
  }
}

void log_as_json() {
  auto formatter = std::make_unique<spdlog::pattern_formatter>(spdlog::pattern_time_type::utc);
  formatter->add_flag<JsonMembers>('*').set_pattern(
      R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%*})");
  spdlog::set_formatter(std::move(formatter));
  spdlog::register_logger(spdlog::default_logger()->clone(gateway::kFieldsLogger));
}

bool logs_json() { return spdlog::get(gateway::kFieldsLogger) != nullptr; }

void set_log_level(const std::string& level) { spdlog::set_level(spdlog::level::from_str(level)); }

std::string log_level() { return spdlog::level::to_string_view(spdlog::get_level()).data(); }

void report_fatal_error(const std::string& message) {
  if (logs_json()) return spdlog::error("{}", message);
  std::cerr << "shoal: " << message << '\n';
  const std::vector<spdlog::sink_ptr>& sinks = spdlog::default_logger()->sinks();
  spdlog::logger files("files", sinks.begin() + 1, sinks.end());
  files.error("{}", message);
  files.flush();
}

void log_notice(const std::string& line) { spdlog::warn("{}", line); }

}  // namespace shoal::cli
