// The HTTP face of a cluster: the APIs, health, the plan and metrics.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "coordinator/cluster/status.h"
#include "coordinator/gateway/api/served_model.h"
#include "coordinator/gateway/http/access.h"
#include "coordinator/scheduler/generation.h"

namespace shoal::gateway {

struct GatewayOptions {
  std::string host = "127.0.0.1";
  uint16_t port = 8080;  // zero takes a free one
  AccessRules access;
  HttpOptions http;
  uint32_t max_queue = 1024;  // requests that may wait for a slot
  bool no_page = false;
};

// What a gateway answers from. All of it must outlive the gateway.
struct Service {
  const ServedModel& model;
  Generator& generator;
  std::function<ClusterStatus()> status;  // called on the gateway's thread, so it must be quick
};

// Serves on threads of its own from construction on, and is unhealthy until it has a service that
// is ready. Destroying it ends open replies with an error, and cancels their generations.
class Gateway {
 public:
  // Throws an Error if it cannot listen.
  explicit Gateway(const GatewayOptions& options);
  ~Gateway();

  uint16_t port() const;

  // Call once, from any thread. Requests that arrive afterwards see the service.
  void attach(Service service);

  // Turns unhealthy and refuses new generations, then waits at most `timeout` for the open ones.
  void drain(std::chrono::milliseconds timeout);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace shoal::gateway
