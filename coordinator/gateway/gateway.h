// The HTTP face of a cluster: the APIs, health, the plan and metrics.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "coordinator/gateway/catalog.h"
#include "coordinator/gateway/http/access.h"
#include "coordinator/gateway/http/http_server.h"

namespace shoal::gateway {

struct GatewayOptions {
  std::string host = "127.0.0.1";
  uint16_t port = 8080;  // zero takes a free one
  AccessRules access;
  HttpOptions http;
  uint32_t max_queue = 1024;  // requests that may wait for a slot
  bool no_page = false;
  bool loads_on_demand = true;  // a request for a model that is not loaded loads it
};

// Serves on threads of its own from construction on, and is unhealthy until it has models, and
// those that are pinned are ready. Destroying it ends open replies with an error, and cancels their
// generations.
class Gateway {
 public:
  // Throws an Error if it cannot listen.
  explicit Gateway(const GatewayOptions& options);
  ~Gateway();

  uint16_t port() const;

  // Call once, from any thread. Requests that arrive afterwards see the models.
  void attach(std::vector<Listing> models);

  // Turns unhealthy and refuses new generations, then waits at most `timeout` for the open ones.
  void drain(std::chrono::milliseconds timeout);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace shoal::gateway
