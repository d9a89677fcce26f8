#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "coordinator/gateway/http/http_server.h"
#include "coordinator/gateway/http/request_parser.h"

namespace shoal::gateway {

// Turns a response into bytes, which wait here until the connection takes them. So a slow client
// holds up nobody. For the server's thread, though any may drop the last reference.
class Exchange final : public HttpExchange {
 public:
  // `changed` is told of new bytes and of the end, and must not call back at once.
  Exchange(Framing framing, std::function<void()> changed);

  bool open() const override { return open_; }
  void set_header(std::string name, std::string value) override;
  void respond(const HttpResponse& response) override;
  void respond_in_parts(BodyParts next) override;
  void begin_events(std::string keep_alive) override;
  void send(std::string_view events) override;
  void end() override;
  void on_interruption(std::function<void(Interruption)> handler) override;
  void abandon() noexcept override { abandoned_ = true; }

  bool abandoned() const { return abandoned_; }
  size_t queued_bytes() const { return outbox_.size(); }
  // Once it is no longer open, this also drops the handler, and so whatever that owns.
  std::string take_bytes();
  void break_silence() { send(keep_alive_); }
  void interrupt(Interruption cause);
  bool connection_reusable() const { return framing_.keep_alive; }

 private:
  void begin_body_of_unknown_length();
  void queue_head(unsigned status);
  void queue(std::string_view bytes);
  void close();

  Framing framing_;
  std::function<void()> changed_;
  std::map<std::string, std::string> headers_;
  std::string keep_alive_;
  BodyParts next_part_;
  std::string outbox_;
  std::function<void(Interruption)> interrupted_;
  bool chunked_ = false;
  bool open_ = true;
  std::atomic<bool> abandoned_ = false;
};

}  // namespace shoal::gateway
