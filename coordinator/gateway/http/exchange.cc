#include "coordinator/gateway/http/exchange.h"

#include <new>
#include <utility>

#include "engine/base/error.h"

namespace shoal::gateway {
namespace {

// A body up to this size is sent whole, with its length.
constexpr size_t kWholeBodyBytes = 128 << 10;
// Open streams wait while a part is made, so it is small.
constexpr size_t kPartBytes = 16 << 10;

}  // namespace

Exchange::Exchange(Framing framing, std::function<void()> changed)
    : framing_(framing), changed_(std::move(changed)) {}

void Exchange::set_header(std::string name, std::string value) {
  std::erase_if(value, [](char letter) { return letter == '\r' || letter == '\n'; });
  headers_[std::move(name)] = std::move(value);
}

void Exchange::respond(const HttpResponse& response) {
  if (response.status != 204) {
    set_header("Content-Type", response.content_type);
    set_header("Content-Length", std::to_string(response.body.size()));
  }
  queue_head(response.status);
  if (!framing_.head_only) queue(response.body);
  close();
}

void Exchange::respond_in_parts(BodyParts next) {
  if (!open_) return;
  std::string first = next(kWholeBodyBytes);
  if (first.size() < kWholeBodyBytes) return respond({.body = std::move(first)});
  set_header("Content-Type", HttpResponse().content_type);
  begin_body_of_unknown_length();
  send(first);
  next_part_ = std::move(next);
}

void Exchange::begin_events(std::string keep_alive) {
  keep_alive_ = std::move(keep_alive);
  headers_.try_emplace("Content-Type", "text/event-stream");
  set_header("Cache-Control", "no-cache");
  set_header("X-Accel-Buffering", "no");
  begin_body_of_unknown_length();
}

// HTTP/1.0, which proxies still speak, ends one by closing the connection.
void Exchange::begin_body_of_unknown_length() {
  chunked_ = framing_.version >= 11;
  if (chunked_) set_header("Transfer-Encoding", "chunked");
  framing_.keep_alive = framing_.keep_alive && chunked_;
  queue_head(200);
}

void Exchange::send(std::string_view events) {
  if (events.empty()) return;
  if (chunked_) queue(concat(std::hex, events.size(), "\r\n"));
  queue(events);
  if (chunked_) queue("\r\n");
}

void Exchange::end() {
  if (chunked_) queue("0\r\n\r\n");
  close();
}

void Exchange::on_interruption(std::function<void(Interruption)> handler) {
  if (open_) interrupted_ = std::move(handler);
}

std::string Exchange::take_bytes() {
  if (open_ && next_part_ && outbox_.empty()) {
    const std::string part = next_part_(kPartBytes);
    part.empty() ? end() : send(part);
  }
  if (!open_) {
    next_part_ = nullptr;
    interrupted_ = nullptr;
  }
  return std::exchange(outbox_, {});
}

void Exchange::interrupt(Interruption cause) {
  framing_.keep_alive = false;
  next_part_ = nullptr;
  if (const auto handler = std::exchange(interrupted_, {}); handler && open_) handler(cause);
  close();
}

void Exchange::queue_head(unsigned status) {
  const bool modern = framing_.version >= 11;
  if (framing_.keep_alive != modern) set_header("Connection", modern ? "close" : "keep-alive");
  std::string head = concat(modern ? "HTTP/1.1 " : "HTTP/1.0 ", status, ' ', reason_phrase(status));
  for (const auto& [name, value] : headers_) head += "\r\n" + name + ": " + value;
  queue(head + "\r\n\r\n");
}

void Exchange::queue(std::string_view bytes) {
  if (!open_) return;
  try {
    outbox_ += bytes;
  } catch (const std::bad_alloc&) {
    abandon();  // what followed a gap would make no sense
  }
  changed_();
}

// The handler stays for now: dropping it might destroy our caller.
void Exchange::close() {
  if (std::exchange(open_, false)) changed_();
}

}  // namespace shoal::gateway
