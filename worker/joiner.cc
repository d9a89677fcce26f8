#include "worker/joiner.h"

#include <utility>

#include "proto/transport/log.h"

namespace shoal::worker {

Joiner::Joiner(EventLoop& loop, std::string coordinator, const std::string& advertised)
    : loop_(loop), coordinator_(std::move(coordinator)), watchdog_(loop, kJoinTimeout, [this] {
        if (stream_ && watchdog_.silent()) hang_up("no answer");
        ask();
      }) {
  request_.set_address(advertised);
  ask();
}

void Joiner::ask() {
  if (!stream_) {
    watchdog_.hear();
    stream_ = loop_.dial_coordinator(coordinator_);
    stream_->on_message = [this](v1::JoinReply&) {
      watchdog_.hear();
      trouble_.clear();
    };
    stream_->on_end = [this](const std::string& cause) { hang_up(cause); };
  }
  stream_->send(request_);
}

void Joiner::hang_up(const std::string& cause) {
  if (std::exchange(trouble_, cause) != cause) {
    log_warning("waiting to join ", coordinator_, ": ", cause);
  }
  stream_.reset();
}

}  // namespace shoal::worker
