#include "coordinator/cluster/roster.h"

#include <algorithm>
#include <iterator>

#include "engine/base/random_id.h"
#include "proto/wire/wire.h"

namespace shoal::cluster {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration kFirstBackoff = 50ms;
constexpr Clock::duration kLongestBackoff = 1s;
// A call that came sooner might still reach the old process.
constexpr Clock::duration kTimeToRestart = 1s;

}  // namespace

Roster::Roster(EventLoop& loop, Directory& directory, const FaultOptions& faults,
               const std::string& model, RemoteWorker::OnReport on_report)
    : loop_(loop), directory_(directory), faults_(faults), on_report_(std::move(on_report)) {
  hello_.set_protocol_version(kProtocolVersion);
  hello_.set_coordinator(directory.coordinator_id());
  hello_.set_session(random_id());
  hello_.set_model(model);
  hello_.set_heartbeat_timeout_ms(static_cast<uint32_t>(faults.heartbeat_timeout.count()));
  seat_workers();
  directory.subscribe(*this);
}

Roster::~Roster() { directory_.unsubscribe(*this); }

void Roster::seat_workers() {
  std::vector<Seat> seats;
  for (const Directory::Entry& entry : directory_.entries()) {
    const auto is_there = [&](const Seat& seat) { return seat.worker->address() == entry.address; };
    if (std::ranges::any_of(seats, is_there)) continue;
    if (const auto old = std::ranges::find_if(seats_, is_there); old != seats_.end()) {
      seats.push_back(std::move(*old));
      seats_.erase(old);
    } else {
      dial(seats.emplace_back(), {.address = entry.address});
    }
    seats.back().worker->origin = {entry.rank, entry.joined};
  }
  // A worker that no source names any more keeps its seat for as long as its session lasts.
  std::ranges::move(seats_, std::back_inserter(seats));
  seats_ = std::move(seats);
}

void Roster::dial(Seat& seat, WorkerStatus earlier) {
  auto worker =
      std::make_shared<RemoteWorker>(loop_, hello_, faults_, std::move(earlier), on_report_);
  if (seat.worker) {
    worker->origin = seat.worker->origin;
    worker->doubted_peer = seat.worker->doubted_peer;
  }
  seat.worker = std::move(worker);
  seat.next_dial.reset();
}

Clock::time_point Roster::update() {
  std::erase_if(seats_, [this](const Seat& seat) {
    return seat.worker->lost() && !directory_.has(seat.worker->address());
  });
  Clock::time_point next = Clock::time_point::max();
  for (Seat& seat : seats_) {
    const RemoteWorker& worker = *seat.worker;
    if (!worker.lost() || is_alias(worker)) continue;
    if (!seat.next_dial) {
      const bool restarting = worker.needs_restart() &&
                              directory_.restart(worker.address(), worker.welcome().worker_id());
      const Clock::duration after_fault = restarting ? kTimeToRestart : faults_.backoff;
      seat.backoff = worker.was_accepted()
                         ? kFirstBackoff
                         : std::clamp(2 * seat.backoff, kFirstBackoff, kLongestBackoff);
      seat.next_dial = Clock::now() + (worker.at_fault() ? after_fault : seat.backoff);
    }
    if (Clock::now() >= *seat.next_dial) {
      dial(seat, worker.status);
    } else {
      next = std::min(next, *seat.next_dial);
    }
  }
  return next;
}

bool Roster::has_session(const std::string& address) const {
  return std::ranges::any_of(seats_, [&](const Seat& seat) {
    return seat.worker->connected() && seat.worker->address() == address;
  });
}

// Whether it is a second address of a worker that has a session.
bool Roster::is_alias(const RemoteWorker& worker) const {
  return worker.lost() && std::ranges::any_of(seats_, [&](const Seat& other) {
           return other.worker->connected() &&
                  other.worker->welcome().worker_id() == worker.welcome().worker_id();
         });
}

RemoteWorkers Roster::connected() const {
  RemoteWorkers workers;
  for (const Seat& seat : seats_) {
    if (seat.worker->connected()) workers.push_back(seat.worker);
  }
  return workers;
}

std::vector<WorkerStatus> Roster::statuses() const {
  std::vector<WorkerStatus> statuses;
  for (const Seat& seat : seats_) {
    const RemoteWorker& worker = *seat.worker;
    if (is_alias(worker)) continue;
    statuses.push_back(worker.status);
    if (worker.connected() && worker.leaving()) statuses.back().state = WorkerState::kDraining;
  }
  return statuses;
}

std::string Roster::absentee() const {
  for (const Seat& seat : seats_) {
    const RemoteWorker& worker = *seat.worker;
    if (worker.connected() || is_alias(worker)) continue;
    const std::string& why = worker.status.detail;
    return concat("worker ", worker.address(), " (", why.empty() ? "no answer yet" : why, ")");
  }
  if (std::string name = directory_.unresolved(); !name.empty()) return name;
  return seats_.empty() ? concat("a worker to join at ", directory_.listen_address()) : "";
}

}  // namespace shoal::cluster
