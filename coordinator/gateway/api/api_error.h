#pragma once

#include <string>

#include "coordinator/gateway/http/http_server.h"

namespace shoal::gateway {

// A refusal or a failure, as the client is told of it. Thrown while a request is being read.
struct ApiError {
  unsigned status = 400;
  std::string message;
  std::string param;  // the field at fault, if there is one
  std::string code;   // for programs, if there is one

  // In OpenAI's shape: {"error": {"message", "type", "param", "code"}}.
  std::string json() const;
  HttpResponse response() const { return {.status = status, .body = json()}; }
};

// What is being thrown, as the client is told of it. Call inside a catch block.
ApiError current_error();

}  // namespace shoal::gateway
