#include "coordinator/cluster/survey.h"

#include <algorithm>
#include <ranges>

#include "engine/base/error.h"
#include "proto/wire/wire.h"

namespace shoal::cluster {
namespace {

constexpr std::chrono::seconds kPatience{30};
// A deadline that is seen later than this passed while the coordinator was not listening.
constexpr std::chrono::seconds kMostLateness{1};
// Every pair would take minutes in a large cluster. The planner fills in the others.
constexpr size_t kPeersMeasured = 3;

LinkStatus link_status(const std::string& peer, const v1::LinkSpeed& link) {
  return {peer, link.round_trip_seconds(), link.bytes_per_second()};
}

}  // namespace

Clock::time_point Survey::update(const RemoteWorkers& workers) {
  if (drop_dead_tasks()) return Clock::now();  // `workers` may be out of date
  for (const auto& worker : workers) {
    const auto involves_it = [&](const Task& task) { return task.worker == worker; };
    if (!worker->surveyed && std::ranges::none_of(tasks_, involves_it)) borrow_findings(*worker);
  }
  start_devices(workers);
  if (tasks_.empty()) start_doubted_link(workers);
  if (tasks_.empty()) start_link(workers);
  return next_deadline();
}

Clock::time_point Survey::check_doubts(const RemoteWorkers& workers) {
  if (drop_dead_tasks()) return Clock::now();
  if (tasks_.empty()) start_doubted_link(workers);
  return next_deadline();
}

// Returns whether there were any.
bool Survey::drop_dead_tasks() {
  const auto is_moot = [](const Task& task) {
    return task.worker->lost() || (task.peer && task.peer->lost());
  };
  const Clock::time_point now = Clock::now();
  for (Task& task : tasks_) {
    if (now > task.deadline + kMostLateness) task.deadline = now + kPatience;
    if (is_moot(task) || now < task.deadline) continue;
    (task.failure.empty() ? task.worker : task.peer)->dismiss("it did not finish a measurement");
  }
  return std::erase_if(tasks_, is_moot) > 0;
}

Clock::time_point Survey::next_deadline() const {
  Clock::time_point next = Clock::time_point::max();
  for (const Task& task : tasks_) next = std::min(next, task.deadline);
  return next;
}

// A measurement beside another model's steps would be wrong, and would hold those up.
void Survey::borrow_findings(RemoteWorker& worker) {
  std::erase_if(surveyed_, [](const auto& each) { return each.expired() || each.lock()->lost(); });
  for (const std::weak_ptr<RemoteWorker>& each : surveyed_) {
    const std::shared_ptr<const RemoteWorker> twin = each.lock();
    if (twin->address() != worker.address() ||
        twin->welcome().worker_id() != worker.welcome().worker_id()) {
      continue;
    }
    worker.speed = twin->speed;
    worker.link = twin->link;
    worker.peers = twin->peers;
    worker.status.links = twin->status.links;
    worker.surveyed = true;
    return;
  }
}

void Survey::start_doubted_link(const RemoteWorkers& workers) {
  for (const auto& worker : workers) {
    const auto peer = std::ranges::find(workers, worker->doubted_peer, &RemoteWorker::address);
    if (peer != workers.end()) return start_peer_link(worker, *peer);
    worker->doubted_peer.clear();
  }
}

void Survey::start_devices(const RemoteWorkers& workers) {
  for (const auto& worker : workers) {
    const auto on_same_machine = [&](const Task& task) {
      return task.worker->welcome().machine_id() == worker->welcome().machine_id();
    };
    if (worker->speed || std::ranges::any_of(tasks_, on_same_machine)) continue;
    v1::Command command;
    command.mutable_measure_speed();
    start(worker).worker->send(command);
  }
}

void Survey::start_link(const RemoteWorkers& workers) {
  for (const auto& worker : workers) {
    if (worker->surveyed) continue;
    if (!worker->link) {
      send_probe(start(worker));
      return;
    }
    // The latest to be surveyed are its likeliest neighbours in a plan.
    for (const auto& peer : workers | std::views::reverse) {
      if (worker->peers.size() == kPeersMeasured) break;
      if (!peer->surveyed || worker->peers.contains(peer->address())) continue;
      return start_peer_link(worker, peer);
    }
    worker->surveyed = true;
    surveyed_.push_back(worker);
  }
}

void Survey::start_peer_link(const std::shared_ptr<RemoteWorker>& worker,
                             const std::shared_ptr<RemoteWorker>& peer) {
  start(worker).peer = peer;
  v1::Command command;
  command.mutable_measure_link()->set_address(peer->address());
  worker->send(command);
}

Survey::Task& Survey::start(const std::shared_ptr<RemoteWorker>& worker) {
  return tasks_.emplace_back(Task{.worker = worker, .deadline = Clock::now() + kPatience});
}

// False once there is none left to send.
bool Survey::send_probe(Task& task) {
  std::optional<v1::Probe> probe = task.probe.next();
  if (!probe) return false;
  v1::Command command;
  *command.mutable_probe() = std::move(*probe);
  task.worker->send(command);
  return true;
}

// False if the task goes on. A link also fails when the peer dies, which the coordinator may hear
// of later; so nobody is blamed until the peer has answered a probe.
bool Survey::take_link(Task& task, const v1::LinkSpeed& link) {
  if (link.address() != task.peer->address()) return false;
  RemoteWorker& worker = *task.worker;
  if (!link.error().empty()) {
    task.failure = link.error();
    v1::Command command;
    command.mutable_probe();
    task.peer->send(command);
    return false;
  }
  // A doubted link may have been tried while the peer was busy, so its speed means nothing.
  if (worker.doubted()) {
    worker.doubted_peer.clear();
  } else {
    worker.peers[task.peer->address()] = link;
    worker.status.links.push_back(link_status(link.address(), link));
  }
  return true;
}

void Survey::blame_for_link_to(const RemoteWorker& peer) {
  for (const Task& task : tasks_) {
    if (task.peer.get() != &peer || task.failure.empty()) continue;
    task.worker->doubted_peer = peer.address();
    task.worker->dismiss(concat("it cannot reach worker ", peer.address(), ": ", task.failure));
  }
}

void Survey::receive(RemoteWorker& worker, const v1::Report& report) {
  if (report.has_echo()) blame_for_link_to(worker);
  const auto task =
      std::ranges::find(tasks_, &worker, [](const Task& each) { return each.worker.get(); });
  if (task == tasks_.end()) return;
  if (report.has_speed()) {
    worker.speed = report.speed();
  } else if (report.has_echo() && !worker.link) {
    if (send_probe(*task)) return;
    worker.link = task->probe.result();
    worker.status.links = {link_status("", *worker.link)};
  } else if (report.has_link() && task->peer) {
    if (!take_link(*task, report.link())) return;
  } else if (report.has_fault() && !worker.speed) {
    worker.dismiss(report.fault().cause());
  } else {
    return;
  }
  tasks_.erase(task);
}

Link link_of(const v1::LinkSpeed& link) {
  return {link.round_trip_seconds(), link.bytes_per_second()};
}

bool is_surveyed(const RemoteWorker& worker) { return worker.surveyed && !worker.doubted(); }

WorkerProfile profile_of(const RemoteWorker& worker) {
  const v1::Welcome& welcome = worker.welcome();
  WorkerProfile profile{.own = {.name = worker.address(),
                                .memory_bytes = welcome.memory_bytes(),
                                .speed = from_wire(worker.speed.value()),
                                .link = link_of(worker.link.value()),
                                .machine = {welcome.machine_id(), welcome.machine_memory_bytes()},
                                .device = welcome.device(),
                                .allocation_granule = welcome.allocation_granule()},
                        .joined = worker.origin.joined};
  if (welcome.has_disk_bytes()) profile.own.disk_bytes = welcome.disk_bytes();
  for (const auto& [peer, link] : worker.peers) profile.links[peer] = link_of(link);
  return profile;
}

}  // namespace shoal::cluster
