#include "tests/coordinator/cluster/fake_worker.h"

#include "proto/wire/wire.h"

namespace shoal::testing {

FakeWorker::FakeWorker(Script script) : script_(std::move(script)) {
  const auto on_coordinator = [this](CoordinatorStream::Ptr stream) {
    coordinator_ = std::move(stream);
    coordinator_->on_message = [this](const v1::Command& command) { answer(command); };
    coordinator_->on_end = [this](const std::string&) { hang_up(); };
  };
  const Address bound = loop_.listen_as_worker({"127.0.0.1", 0}, on_coordinator,
                                               [](PeerStream::Ptr) {}, {&pulse_.service()});
  address_ = bound.text();
  thread_ = std::jthread([this] {
    while (!stopping_) loop_.wait();
    hang_up();
  });
}

FakeWorker::~FakeWorker() {
  loop_.post([this] { stopping_ = true; });
}

void FakeWorker::answer(const v1::Command& command) {
  if (!command.has_hello()) pulse_.note_progress(session_);
  v1::Report report;
  report.set_epoch(command.epoch());
  if (command.has_hello()) {
    session_ = command.hello().session();
    pulse_.begin(session_, std::chrono::milliseconds(50));
    report.mutable_welcome()->set_protocol_version(kProtocolVersion);
    report.mutable_welcome()->set_worker_id(1);
    report.mutable_welcome()->set_memory_bytes(1 << 30);
  } else if (command.has_probe()) {
    report.mutable_echo();
  } else if (command.has_measure_speed()) {
    *report.mutable_speed() = to_wire(DeviceSpeed{1e8, 1e9, 1e8, 1e9, 1e9});
  } else if (command.has_prepare()) {
    report.mutable_prepared()->set_holds_share(true);
  }
  if (!script_(command, report)) return hang_up();
  if (report.kind_case() != v1::Report::KIND_NOT_SET) coordinator_->send(report);
}

void FakeWorker::hang_up() {
  pulse_.end(session_);
  coordinator_.reset();
}

}  // namespace shoal::testing
