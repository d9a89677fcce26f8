// HTTP/1.1's syntax, with no sockets. It hides Beast, which is slow to compile.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "coordinator/gateway/http/http_server.h"

namespace shoal::gateway {

// What of a request decides how its response is framed.
struct Framing {
  unsigned version = 11;
  bool keep_alive = false;
  bool head_only = false;
};

// Thrown for a request that is malformed or past a limit.
struct BadRequest {
  unsigned status;
  std::string cause;
};

// Reads one request.
class RequestParser {
 public:
  explicit RequestParser(uint64_t max_body_bytes);
  ~RequestParser();

  // Removes from the front of `input` what it can use, and pauses once at the end of the head.
  // Throws a BadRequest.
  void consume(std::string& input);

  bool started() const;
  bool has_head() const;
  bool done() const;
  size_t body_bytes() const;

  // As much of it as has come, without the body.
  HttpRequest head() const;
  Framing framing() const;
  std::string take_body();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

// Such as "Not Found".
std::string_view reason_phrase(unsigned status);

}  // namespace shoal::gateway
