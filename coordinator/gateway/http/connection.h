#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "coordinator/gateway/http/exchange.h"
#include "coordinator/gateway/http/listener.h"
#include "coordinator/gateway/http/tally.h"

namespace shoal::gateway {

class Connection;

// What a server's connections share. It must outlive them.
struct Commons {
  HttpHandler& handler;
  HttpLimits limits;
  MemoryBudget memory;
  std::function<void()> on_output_over_limit;
  std::function<void(Connection&)> on_closed;
  Tally busy;    // connections that hold one of the `limits.connections` places
  Tally bodies;  // that are being received; in bytes, as is the next
  Tally output;
};

// One client's requests, each answered in turn. For the server's thread.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  using Clock = ClientSocket::Clock;

  Connection(std::shared_ptr<ClientSocket> socket, Commons& commons);

  void start();
  // Lets the response under way say why it ends, and closes once that is written.
  void stop();
  void close();

  // Whether it is receiving or answering a POST that the handler wanted.
  bool busy() const { return busy_.get() > 0; }
  Clock::time_point last_request() const { return last_request_; }
  size_t unsent_bytes() const { return output_.get(); }

 private:
  enum class State : uint8_t { kReceiving, kAnswering, kLingering, kClosed };

  // A callback that keeps the connection alive, and closes it if `step` fails to allocate.
  template <typename Step>
  auto guarded(Step step);

  void await_request();
  void read();
  void receive(std::string_view bytes);
  void parse();
  bool admit();
  void count_body();
  void open_exchange(Framing framing);
  void dispatch();
  void refuse(const BadRequest& fault);

  void note_output();
  void count_output();
  void write();
  void finish_response();

  void set_alarm(Clock::duration from_now);
  void on_alarm();

  const std::shared_ptr<ClientSocket> socket_;
  Commons& commons_;
  State state_ = State::kReceiving;
  bool stopping_ = false;
  Tally::Share busy_;
  Clock::time_point last_request_;  // when its head came, or when the wait for one began

  std::string input_;
  bool reading_ = false;
  bool input_ended_ = false;
  std::optional<RequestParser> parser_;  // while receiving
  HttpRequest request_;                  // once its head has come
  Tally::Share body_;
  MemoryClaim body_memory_;

  std::shared_ptr<Exchange> exchange_;  // while answering
  std::string outgoing_;
  size_t written_ = 0;  // of `outgoing_`
  bool writing_ = false;
  bool write_posted_ = false;
  Tally::Share output_;
  MemoryClaim output_memory_;
};

}  // namespace shoal::gateway
