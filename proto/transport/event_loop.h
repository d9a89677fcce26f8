#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <string>

#include "proto/transport/channels.h"
#include "proto/transport/stream.h"

namespace grpc {
class Service;
}

namespace shoal {

using Clock = std::chrono::steady_clock;

// The bytes of messages, without gRPC's framing.
struct Traffic {
  uint64_t sent = 0;
  uint64_t received = 0;
};

// All of a node's streams, on one gRPC completion queue. The loop has no thread: the one that
// calls `wait` and `poll` reads the sockets itself, so no message is handed from one thread to
// another on its way to the code that needs it. Only that thread may call, except for `post`.
// Every stream must be dropped before the loop is destroyed.
class EventLoop {
 public:
  template <typename S>
  using Accept = std::function<void(typename S::Ptr)>;
  // Dropping it cancels its task.
  using Timer = std::shared_ptr<void>;
  using Services = std::initializer_list<grpc::Service*>;

  explicit EventLoop(const LinkSecurity& security);
  ~EventLoop();

  // At most one of these may be called. They return the address with the port that was bound,
  // and throw as `start_server` does. The synchronous `services` must outlive the loop.
  Address listen_as_worker(const Address& address, Accept<CoordinatorStream> on_coordinator,
                           Accept<PeerStream> on_peer, Services services);
  Address listen_as_coordinator(const Address& address, Accept<JoinerStream> on_joiner);

  // Each stream gets a connection of its own, and may be sent to at once.
  WorkerStream::Ptr dial_worker(const std::string& address);
  PeerStream::Ptr dial_peer(const std::string& address);
  RosterStream::Ptr dial_coordinator(const std::string& address);
  // Asks a worker for its heartbeats in that session.
  PulseStream::Ptr dial_pulse(const std::string& address, uint64_t session);

  // Runs `task` as a handler, once `time` has come.
  [[nodiscard]] Timer at(Clock::time_point time, std::function<void()> task);

  // Sleeps until something happens or the deadline passes, and handles that one thing. It may
  // also return early.
  void wait(Clock::time_point deadline = Clock::time_point::max());
  // The same without sleeping, for what is due at any moment. False if nothing came before `end`.
  bool spin(Clock::time_point end);
  // Handles all that has happened, without sleeping.
  void poll();

  // On all of its streams, since the last call.
  Traffic take_traffic();
  // How long the thread was kept from running in `spin`, since the last call.
  Clock::duration take_stalls();

  // Runs `task` as a handler, after those posted before it. Any thread may call.
  void post(std::function<void()> task);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
  Clock::duration stalled_{};
};

}  // namespace shoal
