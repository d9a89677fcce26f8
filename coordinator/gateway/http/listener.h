// The server's sockets, with or without TLS, behind callbacks that hide Asio. For the thread that
// runs the context, where the callbacks run too, though never inside the call that asked for them.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "coordinator/gateway/http/http_server.h"

namespace boost::asio {
class io_context;  // NOLINT(readability-identifier-naming)
}

namespace shoal::gateway {

// One read and one write may be under way at once.
class ClientSocket {
 public:
  using Clock = std::chrono::steady_clock;

  virtual ~ClientSocket() = default;

  // `done` gets no bytes if there will be no more.
  virtual void read(std::function<void(std::string_view bytes)> done) = 0;
  // Writes some of `bytes`, which must last until then, or none if the client has gone.
  virtual void write(std::string_view bytes, std::function<void(size_t written)> done) = 0;

  // Replaces the last alarm.
  virtual void set_alarm(Clock::time_point when, std::function<void()> ring) = 0;
  virtual void post(std::function<void()> task) = 0;

  // Tells the client that nothing more will come. Reading goes on.
  virtual void end_output() = 0;
  // Ends whatever is under way, and the alarm.
  virtual void close() = 0;
};

class Listener {
 public:
  using OnClient = std::function<void(std::shared_ptr<ClientSocket>)>;

  // Throws an Error if it cannot listen, or if the certificate will not do.
  Listener(boost::asio::io_context& context, const std::string& host, uint16_t port,
           const HttpsFiles& https);
  ~Listener();

  // Any thread may ask.
  uint16_t port() const;

  void start(OnClient on_client);
  void close();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace shoal::gateway
