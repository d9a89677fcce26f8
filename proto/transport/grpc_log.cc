#include "proto/transport/grpc_log.h"

#if SHOAL_GRPC_RELEASE >= 1065
#include <absl/base/no_destructor.h>
#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/log/log_sink_registry.h>
#else
#include <grpc/support/log.h>
#endif
#include <spdlog/spdlog.h>

#include <chrono>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "engine/base/lower_case.h"

namespace shoal {
namespace {

// The state is static because gRPC has one log for a process. OpenSSL's reasons are a fixed set.
bool is_due(std::string_view reason) {
  static std::mutex mutex;
  static std::map<std::string, std::chrono::steady_clock::time_point> quiet_until;
  const std::scoped_lock lock(mutex);
  const auto now = std::chrono::steady_clock::now();
  auto& until = quiet_until[std::string(reason)];
  if (now < until) return false;
  until = now + std::chrono::minutes(1);
  return true;
}

const char* advice_on(std::string_view reason) {
  if (reason == "wrong version number") return "the other end may be running without --tls-dir";
  if (reason == "peer did not return a certificate") return "every node needs --tls-dir";
  return "check that both ends have certificates from one CA, and that neither has expired";
}

// OpenSSL's part of the line is "error:0A00010B:SSL routines::wrong version number". Some releases
// of gRPC add a full stop to it, and others what was wrong with a certificate.
std::string_view reason_in(std::string_view line) {
  if (line.ends_with('.')) line.remove_suffix(1);
  const size_t colons = line.rfind("::");
  return colons == std::string_view::npos ? line : line.substr(colons + 2);
}

void write_line(std::string_view line, bool is_fatal) {
  spdlog::log(is_fatal ? spdlog::level::err : spdlog::level::debug, "gRPC: {}", line);
  if (!line.starts_with("Handshake failed")) return;
  const std::string_view reason = reason_in(line);
  if (is_due(reason)) spdlog::warn("a TLS handshake failed ({}): {}", reason, advice_on(reason));
}

}  // namespace

#if SHOAL_GRPC_RELEASE >= 1065

// Since 1.65, gRPC logs through Abseil.
void adopt_grpc_log() {
  struct Sink final : absl::LogSink {
    Sink() {
      absl::InitializeLog();
      absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfinity);
      absl::AddLogSink(this);
    }
    void Send(const absl::LogEntry& entry) override {
      write_line(entry.text_message(), entry.log_severity() == absl::LogSeverity::kFatal);
    }
  };
  // Abseil may be initialised only once, and gRPC's threads may log until the process ends.
  static const absl::NoDestructor<Sink> sink;
}

#else

void adopt_grpc_log() {
  gpr_set_log_function([](gpr_log_func_args* entry) {
    write_line(entry->message, lower_case(entry->message).starts_with("assertion failed"));
  });
}

#endif

}  // namespace shoal
