#include "coordinator/cluster/remote_worker.h"

#include <utility>

#include "proto/transport/log.h"
#include "proto/wire/wire.h"

namespace shoal::cluster {

RemoteWorker::RemoteWorker(EventLoop& loop, const v1::Hello& hello, const FaultOptions& faults,
                           WorkerStatus earlier, OnReport on_report)
    : status(std::move(earlier)),
      loop_(loop),
      session_(hello.session()),
      on_report_(std::move(on_report)),
      stream_(loop.dial_worker(address())) {
  stream_->on_message = [this](v1::Report& report) { receive(report); };
  stream_->on_end = [this](const std::string& cause) { lose(cause); };
  v1::Command command;
  *command.mutable_hello() = hello;
  send(command);

  heartbeat_.emplace(loop, faults.heartbeat_timeout, [this] { tick(); });
  // Progress shows only in beats, so it needs the longer timeout of the two.
  progress_.emplace(loop, std::max(faults.hang_timeout, 2 * faults.heartbeat_timeout), [this] {
    if (!progress_->silent()) return;
    // Before that it may be compiling or checking its kernels, which a restart would only repeat.
    needs_restart_ = status.state == WorkerState::kReady;
    lose("it makes no progress, as if its device had hung");
  });
}

void RemoteWorker::send(const v1::Command& command) {
  if (stream_) stream_->send(command);
}

void RemoteWorker::dismiss(const std::string& cause, bool needs_restart) {
  if (lost()) return;
  at_fault_ = true;
  needs_restart_ = needs_restart;
  lose(cause);
}

void RemoteWorker::vacate() {
  v1::Command command;
  command.mutable_vacate();
  send(command);
  forget_share();
}

void RemoteWorker::forget_share() {
  status.share = {};
  status.footprint = {};
  status.table_bytes = 0;
  status.progress = 0;
}

void RemoteWorker::receive(v1::Report& report) {
  if (report.has_leaving()) {
    leaving_ = true;
    return log_info("worker ", address(), " is draining");
  }
  if (pulse_) return on_report_(*this, report);
  if (!report.has_welcome()) return lose("it did not answer as a worker does");
  welcome_ = report.welcome();
  if (welcome_.protocol_version() != kProtocolVersion) {
    return lose(concat("it speaks protocol version ", welcome_.protocol_version(),
                       ", and the coordinator version ", kProtocolVersion));
  }
  if (!welcome_.refusal().empty()) return lose(welcome_.refusal());
  heartbeat_->hear();
  pulse_ = loop_.dial_pulse(address(), session_);
  pulse_->on_message = [this](v1::Beat& beat) { hear(beat); };
  pulse_->on_end = [this](const std::string& cause) { lose(cause); };
}

// It gets no work before its first beat, since it could not take that call while it works.
void RemoteWorker::hear(const v1::Beat& beat) {
  heartbeat_->hear();
  if (std::exchange(last_progress_, beat.progress()) != beat.progress()) progress_->hear();
  if (std::exchange(accepted_, true)) return;
  status.state = WorkerState::kSpare;
  status.detail.clear();
  status.device = welcome_.device();
  status.memory_bytes = welcome_.memory_bytes();
  log_info("worker ", address(), " is here: ", status.device, ", ", status.memory_bytes >> 20,
           " MiB");
}

void RemoteWorker::tick() {
  if (heartbeat_->silent()) {
    needs_restart_ = accepted_;
    return lose(accepted_ ? "no heartbeat" : "no answer");
  }
  if (!accepted_) return;
  v1::Command command;
  command.mutable_beat();
  send(command);
}

void RemoteWorker::lose(const std::string& cause) {
  if (accepted_) {
    write_log_line(!leaving_, concat("lost worker ", address(), ": ", cause));
    status.state = WorkerState::kLost;
  }
  status.detail = cause;
  forget_share();
  stream_.reset();
  pulse_.reset();
  heartbeat_.reset();
  progress_.reset();
}

}  // namespace shoal::cluster
