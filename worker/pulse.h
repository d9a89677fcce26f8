// A worker's end of the Pulse service (proto/shoal/v1/cluster.proto).
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>

namespace grpc {
class Service;
}

namespace shoal::worker {

// Sends heartbeats to the coordinator and to the workers that depend on this one, each from a
// thread of its own, so that they go on through the longest step. Those threads sleep outside gRPC:
// one that waited inside would take over reading the compute thread's sockets. Any thread may call.
class Pulse {
 public:
  Pulse();
  ~Pulse();

  // A synchronous service, to register on a server that stops after every session's `end`.
  grpc::Service& service();

  // Beats go to whoever names this session, until `end`.
  void begin(uint64_t session, std::chrono::nanoseconds interval);
  void end(uint64_t session);

  // The compute thread calls this now and then, to show that its device has not hung.
  void note_progress(uint64_t session);

 private:
  class Service;
  std::unique_ptr<Service> service_;
};

}  // namespace shoal::worker
