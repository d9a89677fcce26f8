#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <span>
#include <string>

#include "worker/waiter.h"

namespace shoal::worker {

// What a worker's links have in common for one epoch.
struct LinkContext {
  Waiter& waiter;
  uint64_t session = 0;
  uint64_t epoch = 0;
  // Must abandon the work under way, which would otherwise wait for ever.
  std::function<void(const std::string& cause)> on_broken;
};

// A link that this worker dialled. An exchange is a `send` to each peer, then local work, then a
// `receive` from each in a fixed order; other workers' calls are answered while it waits.
class PeerLink {
 public:
  PeerLink(const LinkContext& context, const std::string& address);
  PeerLink(const PeerLink&) = delete;
  PeerLink& operator=(const PeerLink&) = delete;

  // Stamps the message with the session and the epoch.
  void send(v1::PeerMessage& message);

  // The peer's partial sums for a layer of a step, valid until the next call. Throws an Error if
  // the peer failed, or sent other than `values` numbers.
  std::span<const float> receive(uint64_t step, uint32_t layer, size_t values);

 private:
  LinkContext context_;
  std::string address_;
  std::deque<v1::PartialSums> arrived_;
  v1::PartialSums current_;
  PeerStream::Ptr stream_;
};

}  // namespace shoal::worker
