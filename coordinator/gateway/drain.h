#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <vector>

#include "coordinator/cluster/status.h"
#include "coordinator/gateway/http/http_server.h"

namespace shoal::gateway {

// Lets the open replies end before the server stops. It must outlive the server, and but for `run`
// only the server's thread may call.
class Drain {
 public:
  void watch(const std::shared_ptr<HttpExchange>& exchange);
  // How many of the watched exchanges are still open.
  size_t open_replies();
  bool has_begun() const { return begun_; }
  // Makes it neither ready nor accepting once the drain has begun.
  void describe_in(ClusterStatus& status) const;

  // Begins the drain, and blocks until no watched exchange is open, or for `timeout`.
  void run(const HttpServer::Post& post, std::chrono::milliseconds timeout);

 private:
  void forget_ended();

  std::vector<std::weak_ptr<HttpExchange>> open_;
  std::atomic<bool> begun_ = false;
  std::atomic<bool> done_ = false;
};

}  // namespace shoal::gateway
