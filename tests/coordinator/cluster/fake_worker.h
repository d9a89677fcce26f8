#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <thread>

#include "proto/transport/event_loop.h"
#include "worker/pulse.h"

namespace shoal::testing {

// Passes for a worker until it is asked to load, but hangs up on any other worker that calls it.
// It serves on a thread of its own.
class FakeWorker {
 public:
  // Sees each command and its usual answer, which it may change. If it returns false, the worker
  // hangs up instead.
  using Script = std::function<bool(const v1::Command&, v1::Report&)>;

  explicit FakeWorker(Script script);
  ~FakeWorker();

  const std::string& address() const { return address_; }

 private:
  void answer(const v1::Command& command);
  void hang_up();

  Script script_;
  worker::Pulse pulse_;
  uint64_t session_ = 0;
  EventLoop loop_{{}};
  CoordinatorStream::Ptr coordinator_;
  std::string address_;
  bool stopping_ = false;
  std::jthread thread_;
};

}  // namespace shoal::testing
