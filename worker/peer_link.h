#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <span>
#include <string>

#include "proto/transport/watchdog.h"
#include "worker/waiter.h"

namespace shoal::worker {

// What a worker's links have in common for one epoch.
struct LinkContext {
  Waiter& waiter;
  uint64_t session = 0;
  uint64_t epoch = 0;
  Clock::duration heartbeat_timeout;
  // Must abandon the work under way, which would otherwise wait for ever.
  std::function<void(const std::string& peer, const std::string& cause)> on_broken;
};

// A link that this worker dialled. An exchange is a `send` to each peer, then local work, then a
// `receive` from each in a fixed order; other workers' calls are answered while it waits. The link
// is broken when its stream ends, or when the peer's heartbeats no longer get here.
class PeerLink {
 public:
  PeerLink(const LinkContext& context, const std::string& address);
  PeerLink(const PeerLink&) = delete;
  PeerLink& operator=(const PeerLink&) = delete;

  // Stamps the message with the session and the epoch.
  void send(v1::PeerMessage& message);

  // The peer's partial sums for a layer of a step, valid until the next call. Throws an Error if
  // the peer failed in that step, or sent those of another layer.
  std::span<const float> receive(uint64_t step, uint32_t layer);

  // Waits until all that was sent has left.
  void flush();

  // Takes sums that the peer sent on a link of its own, as a partner does.
  void deliver(v1::PartialSums& sums) { arrived_.push_back(std::move(sums)); }

  const std::string& address() const { return address_; }

 private:
  void break_off(const std::string& cause) const;

  LinkContext context_;
  std::string address_;
  std::deque<v1::PartialSums> arrived_;
  v1::PartialSums current_;
  PeerStream::Ptr stream_;
  PulseStream::Ptr pulse_;
  bool used_ = false;
  Watchdog watchdog_;
};

}  // namespace shoal::worker
