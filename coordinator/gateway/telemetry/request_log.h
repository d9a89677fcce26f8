// The log's one line for each request. What a client writes may be secret, so of that it holds only
// a path that matches no route.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "coordinator/gateway/http/http_server.h"

namespace shoal::gateway {

// If spdlog has a logger of this name, each line goes to it as a JSON object of fields.
inline constexpr const char* kFieldsLogger = "fields";

struct RequestRecord {
  struct Generation {
    std::string outcome;
    uint32_t prompt_tokens = 0;
    uint32_t cached_tokens = 0;
    uint32_t generated_tokens = 0;
    double queue_seconds = 0;
    double prompt_seconds = 0;
    double generation_seconds = 0;
  };

  // Begins the record of a request that has just arrived, with a random id.
  explicit RequestRecord(const HttpRequest& request);

  // Keeps its start, and only characters that are harmless in a log.
  void set_unknown_path(std::string_view given);
  void log() const;

  std::string id;
  std::string method;
  std::string path = "-";  // the route's, once one has matched
  std::chrono::steady_clock::time_point arrival = std::chrono::steady_clock::now();
  unsigned status = 499;  // as proxies log a client that left before any answer
  std::string error;      // of a refusal only the code, since its message may quote the client
  std::optional<Generation> generation;
};

// An exchange that sends its id as X-Request-Id, and logs its record when the last owner lets go.
// Setting that header changes the id.
class LoggedExchange final : public HttpExchange {
 public:
  LoggedExchange(const HttpRequest& request, std::shared_ptr<HttpExchange> exchange);
  LoggedExchange(const LoggedExchange&) = delete;
  LoggedExchange& operator=(const LoggedExchange&) = delete;
  ~LoggedExchange() override;

  RequestRecord& record() { return record_; }

  bool open() const override { return exchange_->open(); }
  void set_header(std::string name, std::string value) override;
  void respond(const HttpResponse& response) override;
  void respond_in_parts(BodyParts next) override;
  void begin_events(std::string keep_alive) override;
  void send(std::string_view events) override { exchange_->send(events); }
  void end() override { exchange_->end(); }
  void on_interruption(std::function<void(Interruption)> handler) override;
  void abandon() noexcept override { exchange_->abandon(); }

 private:
  RequestRecord record_;
  std::shared_ptr<HttpExchange> exchange_;
};

}  // namespace shoal::gateway
