#include "coordinator/cluster/roster.h"

#include <algorithm>
#include <condition_variable>
#include <iterator>
#include <mutex>

#include "engine/base/random_id.h"
#include "proto/transport/log.h"
#include "proto/wire/wire.h"

namespace shoal::cluster {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration kFirstBackoff = 50ms;
constexpr Clock::duration kLongestBackoff = 1s;
// A call that came sooner might still reach the old process.
constexpr Clock::duration kTimeToRestart = 1s;

}  // namespace

Roster::Roster(EventLoop& loop, const ClusterOptions& options, RemoteWorker::OnReport on_report)
    : loop_(loop), options_(options), on_report_(std::move(on_report)), session_(random_id()) {
  if (options.workers.empty() && options.listen.empty()) fail("the cluster has no workers");
  std::vector<Source*> names;
  for (const std::string& text : options.workers) {
    Source& source =
        sources_.emplace_back(Source{.rank = ++last_rank_, .address = parse_address(text)});
    if (source.address.is_numeric()) {
      source.dialled = {source.address.text()};
    } else {
      names.push_back(&source);
    }
  }
  if (!options.listen.empty()) {
    const auto on_joiner = [this](JoinerStream::Ptr stream) { admit(std::move(stream)); };
    listen_address_ = loop.listen_as_coordinator(parse_address(options.listen), on_joiner).text();
    log_info("workers may join at ", listen_address_);
  }
  seat_sources();
  if (!names.empty()) {
    resolver_ =
        std::jthread([this, names](const std::stop_token& stop) { resolve_names(names, stop); });
  }
}

void Roster::admit(JoinerStream::Ptr stream) {
  const auto source =
      sources_.insert(sources_.end(), Source{.rank = ++last_rank_, .joiner = std::move(stream)});
  source->joiner->on_end = [this, source](const std::string&) { sources_.erase(source); };
  // One that is in a long step does not repeat its request.
  source->watchdog = std::make_unique<Watchdog>(loop_, kJoinTimeout, [this, source] {
    if (source->watchdog->silent() && !has_session(source->address.text())) sources_.erase(source);
  });
  source->joiner->on_message = [this, source](const v1::JoinRequest& request) {
    source->watchdog->hear();
    source->joiner->send({});
    if (!source->dialled.empty()) return;
    try {
      source->address = parse_address(request.address());
    } catch (const Error& error) {
      log_warning("a worker at ", source->joiner->peer_host(), " cannot join: ", error.what());
      sources_.erase(source);
      return;
    }
    if (source->address.is_wildcard()) source->address.host = source->joiner->peer_host();
    source->dialled = {source->address.text()};
    seat_sources();
  };
}

// On a thread of its own, since a lookup can take seconds. It reads only the sources' addresses.
void Roster::resolve_names(const std::vector<Source*>& names, const std::stop_token& stop) {
  std::mutex mutex;
  std::condition_variable_any stopped;
  std::unique_lock lock(mutex);
  do {
    for (Source* source : names) {
      std::vector<std::string> addresses;
      for (const std::string& host : options_.resolve(source->address.host)) {
        addresses.push_back(Address{host, source->address.port}.text());
      }
      std::ranges::sort(addresses);
      loop_.post([this, source, addresses] {
        source->dialled = addresses;
        seat_sources();
      });
    }
    stopped.wait_for(lock, stop, options_.resolve_interval, [] { return false; });
  } while (!stop.stop_requested());
}

void Roster::seat_sources() {
  std::vector<Seat> seats;
  for (const Source& source : sources_) {
    for (const std::string& address : source.dialled) {
      const auto is_there = [&](const Seat& seat) { return seat.worker->address() == address; };
      if (std::ranges::any_of(seats, is_there)) continue;
      if (const auto old = std::ranges::find_if(seats_, is_there); old != seats_.end()) {
        seats.push_back(std::move(*old));
        seats_.erase(old);
      } else {
        dial(seats.emplace_back(), {.address = address});
      }
      seats.back().worker->origin = {source.rank, source.joiner != nullptr};
    }
  }
  // A worker that no source names any more keeps its seat for as long as its session lasts.
  std::ranges::move(seats_, std::back_inserter(seats));
  seats_ = std::move(seats);
}

void Roster::dial(Seat& seat, WorkerStatus earlier) {
  auto worker = std::make_shared<RemoteWorker>(loop_, session_, options_.faults, std::move(earlier),
                                               on_report_);
  if (seat.worker) {
    worker->origin = seat.worker->origin;
    worker->doubted_peer = seat.worker->doubted_peer;
  }
  seat.worker = std::move(worker);
  seat.next_dial.reset();
}

Clock::time_point Roster::update() {
  std::erase_if(seats_, [this](const Seat& seat) {
    return seat.worker->lost() && !is_wanted(seat.worker->address());
  });
  Clock::time_point next = Clock::time_point::max();
  for (Seat& seat : seats_) {
    const RemoteWorker& worker = *seat.worker;
    if (!worker.lost() || is_alias(worker)) continue;
    if (!seat.next_dial) {
      const bool restarting =
          worker.needs_restart() && options_.restart && options_.restart(worker.address());
      const Clock::duration after_fault = restarting ? kTimeToRestart : options_.faults.backoff;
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

bool Roster::is_wanted(const std::string& address) const {
  return std::ranges::any_of(sources_, [&](const Source& source) {
    return std::ranges::count(source.dialled, address) > 0;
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
  for (const Source& source : sources_) {
    if (source.dialled.empty() && !source.joiner) {
      return concat("workers at ", source.address.text(), " (the name has no address yet)");
    }
  }
  return seats_.empty() ? concat("a worker to join at ", listen_address_) : "";
}

bool Roster::may_grow() const {
  return !listen_address_.empty() || std::ranges::any_of(sources_, [](const Source& source) {
    return !source.address.is_numeric() && !source.address.is_loopback();
  });
}

}  // namespace shoal::cluster
