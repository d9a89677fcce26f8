// A coordinator's session with a real worker, one command at a time.
#pragma once

#include <deque>
#include <string>
#include <utility>

#include "proto/transport/event_loop.h"
#include "proto/wire/wire.h"
#include "tests/worker/weights/delivery_fixture.h"

namespace shoal::testing {

class ScriptedSession {
 public:
  // Waits until the worker has done with the last.
  ScriptedSession(std::string address, const Source& source)
      : address_(std::move(address)), source_(source) {
    v1::Command hello;
    hello.mutable_hello()->set_protocol_version(kProtocolVersion);
    hello.mutable_hello()->set_heartbeat_timeout_ms(600'000);
    do {
      stream_ = loop_.dial_worker(address_);
      stream_->on_message = [this](v1::Report& report) {
        if (!report.has_load_progress()) reports_.push_back(report);
      };
      stream_->on_end = [this](const std::string&) { reports_.emplace_back(); };
    } while (!ask(hello).welcome().refusal().empty());
  }

  // An empty report if the worker hangs up.
  v1::Report ask(v1::Command command) {
    command.set_epoch(1);
    stream_->send(command);
    while (reports_.empty()) loop_.wait();
    return std::exchange(reports_, {}).front();
  }

  // These three are for the whole model.
  v1::Report prepare() {
    const ModelConfig& config = source_.layout.config;
    v1::Command command;
    v1::Prepare& prepare = *command.mutable_prepare();
    *prepare.mutable_share() = to_wire(whole_share(config));
    *prepare.mutable_capacity() =
        to_wire(Capacity{.pages = 1, .slots = 1, .step_tokens = 8, .step_outputs = 1});
    return ask(command);
  }

  std::string deliver() const {
    return source_.sender.deliver(open_channel(address_, {}), source_.everything()).ticket;
  }

  v1::Report load(const std::string& ticket) {
    v1::Command command;
    command.mutable_load()->set_ticket(ticket);
    return ask(command);
  }

 private:
  std::string address_;
  const Source& source_;
  EventLoop loop_{{}};
  WorkerStream::Ptr stream_;
  std::deque<v1::Report> reports_;
};

}  // namespace shoal::testing
