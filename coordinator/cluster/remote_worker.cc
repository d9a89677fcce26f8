#include "coordinator/cluster/remote_worker.h"

#include "proto/log.h"
#include "proto/wire.h"

namespace shoal::cluster {

RemoteWorker::RemoteWorker(EventLoop& loop, uint64_t session, WorkerStatus earlier,
                           OnReport on_report)
    : status(std::move(earlier)),
      on_report_(std::move(on_report)),
      stream_(loop.dial_worker(address())) {
  stream_->on_message = [this](v1::Report& report) { receive(report); };
  stream_->on_end = [this](const std::string& cause) { lose(cause); };
  v1::Command command;
  command.mutable_hello()->set_protocol_version(kProtocolVersion);
  command.mutable_hello()->set_session(session);
  send(command);
}

void RemoteWorker::send(const v1::Command& command) {
  if (stream_) stream_->send(command);
}

void RemoteWorker::dismiss(const std::string& cause) {
  if (lost()) return;
  at_fault_ = true;
  lose(cause);
}

void RemoteWorker::receive(v1::Report& report) {
  if (accepted_) return on_report_(*this, report);
  if (!report.has_welcome()) return lose("it did not answer as a worker does");
  welcome_ = report.welcome();
  if (welcome_.protocol_version() != kProtocolVersion) {
    return lose(concat("it speaks protocol version ", welcome_.protocol_version(),
                       ", and the coordinator version ", kProtocolVersion));
  }
  if (!welcome_.refusal().empty()) return lose(welcome_.refusal());
  accepted_ = true;
  status.state = WorkerState::kSpare;
  status.detail.clear();
  status.device = welcome_.device();
  status.memory_bytes = welcome_.memory_bytes();
  log_info("worker ", address(), " is here: ", status.device, ", ", status.memory_bytes >> 20,
           " MiB");
}

void RemoteWorker::lose(const std::string& cause) {
  if (accepted_) {
    log_warning("lost worker ", address(), ": ", cause);
    status.state = WorkerState::kLost;
  }
  status.detail = cause;
  status.share = {};
  status.footprint = {};
  status.progress = 0;
  stream_.reset();
}

}  // namespace shoal::cluster
