#include "coordinator/gateway/http/connection.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <exception>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/lower_case.h"

namespace shoal::gateway {
namespace {

using namespace std::chrono_literals;

constexpr auto kKeepAliveInterval = 2s;
constexpr auto kLingerTime = 5s;

}  // namespace

Connection::Connection(std::shared_ptr<ClientSocket> socket, Commons& commons)
    : socket_(std::move(socket)),
      commons_(commons),
      busy_(commons.busy),
      body_(commons.bodies),
      body_memory_(commons.memory, MemoryUse::kInput),
      output_(commons.output),
      output_memory_(commons.memory, MemoryUse::kOutput) {}

template <typename Step>
auto Connection::guarded(Step step) {
  return [self = shared_from_this(), step](auto... arguments) {
    try {
      step(arguments...);
    } catch (const std::exception&) {
      self->close();
    }
  };
}

void Connection::start() {
  guarded([this] { await_request(); })();
}

void Connection::stop() {
  stopping_ = true;
  exchange_ ? exchange_->interrupt(Interruption::kServerStopping) : close();
}

void Connection::close() {
  if (std::exchange(state_, State::kClosed) == State::kClosed) return;
  const auto self = shared_from_this();
  socket_->close();
  for (Tally::Share* share : {&busy_, &body_, &output_}) share->set(0);
  commons_.on_closed(*this);
  if (exchange_) std::exchange(exchange_, nullptr)->interrupt(Interruption::kClientLeft);
}

void Connection::await_request() {
  state_ = State::kReceiving;
  last_request_ = Clock::now();
  // A body that grows may have twice the room that it uses.
  parser_.emplace(std::min({HttpLimits::kMaxBodyBytes, commons_.limits.memory_bytes,
                            uint64_t{commons_.memory.largest_claim() / 2}}));
  set_alarm(commons_.limits.timeout);
  receive({});
}

// It reads while it answers too: a client that waits for a whole reply is sent nothing, so only
// reading shows that it has left.
void Connection::read() {
  if (reading_ || input_ended_ || input_.size() >= HttpLimits::kMaxHeaderBytes) return;
  reading_ = true;
  socket_->read(guarded([this](std::string_view bytes) {
    reading_ = false;
    input_ended_ = bytes.empty();
    receive(bytes);
  }));
}

void Connection::receive(std::string_view bytes) {
  if (state_ == State::kClosed) return;
  if (state_ != State::kLingering) input_ += bytes;
  if (state_ == State::kReceiving) {
    try {
      parse();
    } catch (const BadRequest& fault) {
      refuse(fault);
    }
  }
  const bool answer_is_ready = exchange_ && !exchange_->open();
  input_ended_ && !answer_is_ready ? close() : read();
}

void Connection::parse() {
  if (!parser_->has_head()) {
    parser_->consume(input_);
    if (!parser_->has_head()) return;
    if (!admit()) return dispatch();
  }
  parser_->consume(input_);
  count_body();
  if (parser_->done()) dispatch();
}

// Whether to read the body. Probes and strangers take no place, so the first always get through
// and the second cannot crowd anyone out.
bool Connection::admit() {
  last_request_ = Clock::now();
  request_ = parser_->head();
  if (request_.method != "POST" || !commons_.handler.wants_body(request_)) return false;
  if (commons_.busy.total() >= commons_.limits.connections) {
    throw BadRequest{503, concat("the server is busy with ", commons_.limits.connections,
                                 " connections, which is its --max-connections")};
  }
  busy_.set(1);
  if (!parser_->done() && lower_case(request_.header("expect")) == "100-continue") {
    outgoing_ = "HTTP/1.1 100 Continue\r\n\r\n";
    write();
  }
  return true;
}

// Only bytes that have come count, so a mere promise of a large body holds nothing.
void Connection::count_body() {
  const HttpLimits& limits = commons_.limits;
  body_.set(parser_->body_bytes());
  if (commons_.bodies.total() > limits.memory_bytes) {
    throw BadRequest{503, "the requests under way have filled the server's --http-memory"};
  }
  if (!body_memory_.resize(2 * body_.get())) {
    throw BadRequest{429, "the requests under way have filled the server's --request-memory"};
  }
  const Clock::duration earned = std::chrono::seconds(body_.get() / HttpLimits::kLeastBodyRate);
  const Clock::duration taken = Clock::now() - last_request_;
  set_alarm(limits.timeout + std::min(earned - taken, Clock::duration::zero()));
}

void Connection::open_exchange(Framing framing) {
  state_ = State::kAnswering;
  parser_.reset();
  input_.shrink_to_fit();
  body_.set(0);
  body_memory_.release();
  exchange_ = std::make_shared<Exchange>(framing, [weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->note_output();
  });
  if (!writing_) set_alarm(kKeepAliveInterval);
}

void Connection::dispatch() {
  request_.body = parser_->take_body();
  open_exchange(parser_->framing());
  commons_.handler.handle(std::move(request_), exchange_);
}

void Connection::refuse(const BadRequest& fault) {
  const HttpRequest head = parser_->head();
  busy_.set(0);
  open_exchange({.head_only = head.method == "HEAD"});
  if (fault.status == 429 || fault.status == 503) exchange_->set_header("Retry-After", "1");
  exchange_->respond(commons_.handler.refusal(head, fault.status, fault.cause));
}

// Called from inside the handler, so what might call the handler waits until that has returned.
void Connection::note_output() {
  if (state_ == State::kClosed) return;
  count_output();
  if (write_posted_) return;
  socket_->post(guarded([this] {
    write_posted_ = false;
    if (state_ == State::kClosed) return;
    if (commons_.output.total() > commons_.limits.memory_bytes) commons_.on_output_over_limit();
    write();
  }));
  write_posted_ = true;
}

void Connection::count_output() {
  output_.set(outgoing_.size() + (exchange_ ? exchange_->queued_bytes() : 0));
  if (output_memory_.resize(2 * output_.get()) || !exchange_ || exchange_->abandoned()) return;
  spdlog::warn("dropping a client with {} KiB unread, since requests have filled --request-memory",
               output_.get() >> 10);
  exchange_->abandon();
}

void Connection::write() {
  if (exchange_ && exchange_->abandoned()) return close();
  if (writing_ || state_ == State::kClosed) return;
  if (written_ == outgoing_.size()) {
    // A swap gives the memory back, which assigning an empty string need not.
    (exchange_ ? exchange_->take_bytes() : std::string()).swap(outgoing_);
    written_ = 0;
    count_output();
  }
  if (outgoing_.empty()) {
    if (exchange_) exchange_->open() ? set_alarm(kKeepAliveInterval) : finish_response();
    return;
  }
  writing_ = true;
  set_alarm(commons_.limits.timeout);
  socket_->write(std::string_view(outgoing_).substr(written_), guarded([this](size_t written) {
                   writing_ = false;
                   written_ += written;
                   written > 0 ? write() : close();
                 }));
}

void Connection::finish_response() {
  const bool reusable = std::exchange(exchange_, nullptr)->connection_reusable();
  busy_.set(0);
  if (reusable) return await_request();
  if (stopping_ || input_ended_) return close();
  // Closing with input unread would reset the connection, and the client would miss our refusal.
  state_ = State::kLingering;
  input_.clear();
  socket_->end_output();
  set_alarm(kLingerTime);
  read();
}

void Connection::set_alarm(Clock::duration from_now) {
  socket_->set_alarm(Clock::now() + from_now, guarded([this] { on_alarm(); }));
}

void Connection::on_alarm() {
  if (state_ == State::kAnswering && !writing_) {
    exchange_->break_silence();
    write();
  } else if (state_ == State::kReceiving && parser_->started() && !writing_) {
    refuse({408, "the request came too slowly for the server's --timeout"});
  } else {
    close();
  }
}

}  // namespace shoal::gateway
