// HTTP/1.1, with one thread for all sockets and a few more for slow work. The code is in http/.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "coordinator/gateway/http/memory_budget.h"

namespace shoal::gateway {

// By lower-case name.
using HttpHeaders = std::map<std::string, std::string, std::less<>>;

struct HttpRequest {
  std::string method;
  std::string path;   // without the query, and with no two slashes in a row
  std::string query;  // as it came
  HttpHeaders headers;
  std::string body;

  // Empty if absent.
  std::string_view header(std::string_view name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string_view() : found->second;
  }
};

struct HttpResponse {
  unsigned status = 200;
  std::string body;
  std::string content_type = "application/json";
};

// Gives the next part of a body, of about `enough` bytes, or nothing once it has given all.
using BodyParts = std::function<std::string(size_t enough)>;

enum class Interruption : uint8_t { kClientLeft, kServerStopping };

// The way back to the client of one request: call `respond` or `respond_in_parts`, or
// `begin_events`, `send` and `end`. For the server's thread, but for `abandon`. Nothing blocks, and
// nothing has effect once it is no longer open.
class HttpExchange {
 public:
  virtual ~HttpExchange() = default;

  // False once the response is complete or has been interrupted.
  virtual bool open() const = 0;

  // For whichever response follows.
  virtual void set_header(std::string name, std::string value) = 0;

  virtual void respond(const HttpResponse& response) = 0;
  // A 200 of JSON, whose parts are asked for only as fast as the client reads them.
  virtual void respond_in_parts(BodyParts next) = 0;

  // Starts a stream, of server-sent events unless its Content-Type has been set. `keep_alive` is
  // sent whenever it has been silent a while.
  virtual void begin_events(std::string keep_alive) = 0;
  virtual void send(std::string_view events) = 0;
  virtual void end() = 0;

  // `handler` is kept for as long as the exchange is open. If the server is stopping, it may still
  // complete the response.
  virtual void on_interruption(std::function<void(Interruption)> handler) = 0;

  // For when there is not even the memory to say what went wrong. Nothing more is sent, and soon
  // the connection is closed as if the client had left. Any thread may call.
  virtual void abandon() noexcept = 0;
};

// All are called on the server's thread, and must not block.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  // Asked when a POST's headers have come. If not, `handle` gets it at once with no body, as it
  // does a request of any other method.
  virtual bool wants_body(const HttpRequest& /*head*/) { return true; }

  virtual void handle(HttpRequest request, const std::shared_ptr<HttpExchange>& exchange) = 0;

  // The answer to a request that is malformed or past a limit. `head` is what has come of it.
  virtual HttpResponse refusal(const HttpRequest& head, unsigned status,
                               const std::string& cause) = 0;
};

struct HttpsFiles {
  std::filesystem::path certificate;  // with any intermediates after it; empty for plain HTTP
  std::filesystem::path key;

  bool enabled() const { return !certificate.empty(); }
  const char* scheme() const { return enabled() ? "https" : "http"; }
};

// docs/security.md says what happens past each.
struct HttpLimits {
  static constexpr uint32_t kMaxHeaderBytes = 64 << 10;
  static constexpr uint64_t kMaxBodyBytes = 32 << 20;
  static constexpr size_t kLeastBodyRate = 4 << 10;  // bytes a second, once `timeout` is used up

  uint32_t connections = 2048;                // that are receiving or answering a POST
  uint64_t memory_bytes = 256 << 20;          // for bodies, and as much again for unsent output
  uint64_t request_memory_bytes = 512 << 20;  // for all that requests hold, those two included
  std::chrono::seconds timeout{120};          // for a request's head, and between any two bytes
};

struct HttpOptions {
  HttpsFiles https;
  HttpLimits limits;
};

// Any thread may call, but only one that is not its own may destroy it. That interrupts the open
// exchanges, and gives their last bytes a moment to leave.
class HttpServer {
 public:
  using Task = std::function<void()>;
  using Post = std::function<void(Task)>;

  // Port zero takes a free one. Throws an Error if it cannot listen. Raises the process's
  // limit on descriptors, if the connections need it.
  HttpServer(const std::string& host, uint16_t port, const HttpOptions& options = {});
  ~HttpServer();

  uint16_t port() const;

  // Bodies claim from it until they are handled, and responses until they are sent.
  const MemoryBudget& memory() const;

  // Call once. `handler` must outlive the server.
  void start(HttpHandler& handler);

  // A function that runs tasks on the server's thread, in order. It may outlive the server, and
  // then runs none.
  Post poster() const;

  // Runs `work` on another thread, and then the task that it returns on the server's. If either
  // throws, the exchange is abandoned.
  void offload(std::shared_ptr<HttpExchange> exchange, std::function<Task()> work);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace shoal::gateway
