#pragma once

#include <memory>

#include "coordinator/gateway/api/reply.h"
#include "coordinator/gateway/http/http_server.h"
#include "coordinator/gateway/telemetry/metrics.h"
#include "coordinator/gateway/telemetry/request_log.h"

namespace shoal::gateway {

// What replies use. All must last until the server has stopped.
struct ReplyServices {
  HttpServer& server;
  Generator& generator;
  const Tokenizer& tokenizer;
  Metrics& metrics;
};

// Submits the request, and answers through `exchange` as its tokens come. If the exchange is
// interrupted, the generation is cancelled. `claim` covers `bytes_to_start`, and is kept until the
// reply has ended. Call it on the server's thread.
void start_reply(const ReplyServices& services, ReplyRequest request,
                 std::shared_ptr<MemoryClaim> claim, Clock::time_point arrival,
                 std::shared_ptr<LoggedExchange> exchange);

}  // namespace shoal::gateway
