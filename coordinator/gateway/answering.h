// What answers to requests work with.
#pragma once

#include <exception>
#include <memory>
#include <utility>

#include "coordinator/cluster/cluster.h"
#include "coordinator/gateway/http/http_server.h"
#include "coordinator/gateway/telemetry/metrics.h"
#include "coordinator/gateway/telemetry/request_log.h"

namespace shoal::gateway {

// Keeps a model loaded, or its request's place in the wait for that, until it is destroyed.
class Visit {
 public:
  // As `Cluster::visit`.
  Visit(Cluster& cluster, Cluster::OnEntry on_entry, KeepFor keep_for)
      : cluster_(cluster), id_(cluster.visit(std::move(on_entry), keep_for)) {}
  ~Visit() { cluster_.leave(id_); }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;

 private:
  Cluster& cluster_;
  VisitId id_;
};

// All that an answer needs beside its request. The references last until the server has stopped.
struct Answering {
  HttpServer& server;
  Generator& generator;
  ReplyMetrics& metrics;
  std::shared_ptr<LoggedExchange> exchange;
  std::shared_ptr<MemoryClaim> claim;  // for what the request holds from its start
  std::shared_ptr<Visit> visit;        // null for a pinned model
  Clock::time_point arrival;
};

inline double seconds_between(Clock::time_point from, Clock::time_point to) {
  return std::chrono::duration<double>(to - from).count();
}

inline ApiError server_stopping() {
  return {.status = 503, .message = "the server is stopping", .code = "server_stopping"};
}

// A listener that takes each event to the server's thread, and there to `receive` of `target` if
// that still lives. The cluster's thread only notes the time.
template <typename Target>
Generator::Listener listener_for(std::weak_ptr<Target> target, uint32_t index,
                                 const Answering& answering) {
  return [post = answering.server.poster(), target = std::move(target),
          exchange = std::weak_ptr(answering.exchange), index](GenerationEvent event) {
    try {
      post([target, index, event = std::move(event), time = Clock::now()]() mutable {
        if (const auto self = target.lock()) self->receive(index, std::move(event), time);
      });
    } catch (const std::exception&) {
      if (const auto open = exchange.lock()) open->abandon();
    }
  };
}

}  // namespace shoal::gateway
