#pragma once

#include <atomic>

#include "coordinator/gateway/http/http_server.h"
#include "proto/transport/address.h"

namespace shoal::cli {

// A worker's --metrics-listen port: /live, /health and /metrics in plain HTTP, since the kubelet
// has no certificate for the worker's own port. It serves on a thread of its own from construction
// on, so that a long step or load cannot hold up a probe. Any thread may call.
class WorkerProbes final : private gateway::HttpHandler {
 public:
  // Throws an Error if it cannot listen.
  explicit WorkerProbes(const Address& address);

  // Whether a coordinator could use the worker, with or without a model. At first it could not.
  void set_ready(bool ready) { ready_ = ready; }

 private:
  bool wants_body(const gateway::HttpRequest& /*head*/) override { return false; }
  void handle(gateway::HttpRequest request,
              const std::shared_ptr<gateway::HttpExchange>& exchange) override;
  gateway::HttpResponse refusal(const gateway::HttpRequest& head, unsigned status,
                                const std::string& cause) override;
  gateway::HttpResponse answer(const std::string& path) const;

  std::atomic<bool> ready_ = false;
  gateway::HttpServer server_;  // last, so that it stops first
};

}  // namespace shoal::cli
