#include "worker/peer_link.h"

#include "engine/base/error.h"
#include "proto/wire/wire.h"

namespace shoal::worker {

PeerLink::PeerLink(const LinkContext& context, const std::string& address)
    : context_(context),
      address_(address),
      stream_(context.waiter.loop().dial_peer(address)),
      pulse_(context.waiter.loop().dial_pulse(address, context.session)),
      watchdog_(context.waiter.loop(), context.heartbeat_timeout, [this] {
        // Until the first step the peer may be loading, and too busy to take a call.
        if (!used_) watchdog_.hear();
        if (watchdog_.silent()) break_off("no heartbeat");
      }) {
  pulse_->on_message = [this](v1::Beat&) { watchdog_.hear(); };
  stream_->on_message = [this](v1::PeerMessage& message) {
    if (message.epoch() == context_.epoch && message.has_sums()) deliver(*message.mutable_sums());
  };
  stream_->on_end = [this](const std::string& cause) { break_off(cause); };
}

void PeerLink::break_off(const std::string& cause) const {
  context_.on_broken(address_, concat("its link to ", address_, " broke: ", cause));
}

void PeerLink::send(v1::PeerMessage& message) {
  used_ = true;
  message.set_session(context_.session);
  message.set_epoch(context_.epoch);
  stream_->send(message);
}

void PeerLink::flush() {
  const Clock::time_point awake_until = Clock::now() + kStayAwake;
  while (stream_->sending()) context_.waiter.wait(awake_until);
}

std::span<const float> PeerLink::receive(uint64_t step, uint32_t layer) {
  const Clock::time_point awake_until = Clock::now() + kStayAwake;
  // Any that come before it are left over from a step that failed.
  do {
    while (arrived_.empty()) context_.waiter.wait(awake_until);
    current_ = std::move(arrived_.front());
    arrived_.pop_front();
  } while (current_.step() < step);

  if (!current_.error().empty()) fail("worker ", address_, ": ", current_.error());
  if (current_.step() != step || current_.layer() != layer) {
    fail("worker ", address_, " sent sums out of turn");
  }
  return span_of(current_.rows());
}

}  // namespace shoal::worker
