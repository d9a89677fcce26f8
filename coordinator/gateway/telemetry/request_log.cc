#include "coordinator/gateway/telemetry/request_log.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <exception>
#include <nlohmann/json.hpp>
#include <utility>

#include "coordinator/gateway/api/json.h"
#include "coordinator/gateway/page/page.h"
#include "engine/base/random_id.h"

namespace shoal::gateway {
namespace {

constexpr const char* kIdHeader = "X-Request-Id";
constexpr std::array kMethods = {"DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT"};

spdlog::level::level_enum level_of(const RequestRecord& record) {
  // Probes, scrapes and the page's polls come every few seconds, and its files by the dozen.
  const bool polled = record.path == "/metrics" || record.path == "/cluster";
  const bool probed = record.path == "/health" || record.path == "/ready" || record.path == "/live";
  const bool routine = probed || record.path == kPagePath || (polled && record.status == 200);
  if (routine) return spdlog::level::debug;
  const bool failed = record.generation ? !record.error.empty() : record.status >= 500;
  return failed ? spdlog::level::warn : spdlog::level::info;
}

std::string sentence(const RequestRecord& record, double seconds) {
  std::string line = fmt::format("{} {} {} {} in {:.3f} s", record.id, record.method, record.path,
                                 record.status, seconds);
  if (const auto& made = record.generation) {
    line += fmt::format(
        ", {}: {:.2f} s queued, {} prompt tokens ({} cached) in {:.2f} s, {} generated in {:.2f} s",
        made->outcome, made->queue_seconds, made->prompt_tokens, made->cached_tokens,
        made->prompt_seconds, made->generated_tokens, made->generation_seconds);
  }
  return record.error.empty() ? line : line + ": " + record.error;
}

double to_the_microsecond(double seconds) { return std::round(seconds * 1e6) / 1e6; }

Json fields(const RequestRecord& record, double seconds) {
  Json line = {{"message", "request"},    {"request_id", record.id},
               {"method", record.method}, {"path", record.path},
               {"status", record.status}, {"seconds", to_the_microsecond(seconds)}};
  if (const auto& made = record.generation) {
    line["outcome"] = made->outcome;
    line["prompt_tokens"] = made->prompt_tokens;
    line["cached_tokens"] = made->cached_tokens;
    line["generated_tokens"] = made->generated_tokens;
    line["queue_seconds"] = to_the_microsecond(made->queue_seconds);
    line["prompt_seconds"] = to_the_microsecond(made->prompt_seconds);
    line["generation_seconds"] = to_the_microsecond(made->generation_seconds);
  }
  if (!record.error.empty()) line["error"] = record.error;
  return line;
}

}  // namespace

RequestRecord::RequestRecord(const HttpRequest& request)
    : id(random_id("req-")),
      method(std::count(kMethods.begin(), kMethods.end(), request.method) > 0 ? request.method
                                                                              : "-") {}

void RequestRecord::set_unknown_path(std::string_view given) {
  constexpr size_t kLongest = 100;
  path = given.substr(0, kLongest);
  std::ranges::replace_if(path, [](char byte) { return byte <= ' ' || byte > '~'; }, '?');
}

void RequestRecord::log() const {
  const spdlog::level::level_enum level = level_of(*this);
  if (!spdlog::should_log(level)) return;
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - arrival;
  if (const auto logger = spdlog::get(kFieldsLogger)) {
    logger->log(level, serialize(fields(*this, taken.count())));
  } else {
    spdlog::log(level, sentence(*this, taken.count()));
  }
}

LoggedExchange::LoggedExchange(const HttpRequest& request, std::shared_ptr<HttpExchange> exchange)
    : record_(request), exchange_(std::move(exchange)) {
  exchange_->set_header(kIdHeader, record_.id);
}

LoggedExchange::~LoggedExchange() {
  try {
    record_.log();
  } catch (const std::exception&) {
    spdlog::warn("a request has ended, and there is no memory for its line");
  }
}

void LoggedExchange::set_header(std::string name, std::string value) {
  if (name == kIdHeader) record_.id = value;
  exchange_->set_header(std::move(name), std::move(value));
}

void LoggedExchange::respond(const HttpResponse& response) {
  if (open()) record_.status = response.status;
  exchange_->respond(response);
}

void LoggedExchange::respond_in_parts(BodyParts next) {
  if (open()) record_.status = 200;
  exchange_->respond_in_parts(std::move(next));
}

void LoggedExchange::begin_events(std::string keep_alive) {
  if (open()) record_.status = 200;
  exchange_->begin_events(std::move(keep_alive));
}

void LoggedExchange::on_interruption(std::function<void(Interruption)> handler) {
  exchange_->on_interruption(std::move(handler));
}

}  // namespace shoal::gateway
