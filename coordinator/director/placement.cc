#include "coordinator/director/placement.h"

#include <algorithm>

namespace shoal {
namespace {

// With no limit on its memory if any of its workers' was set by hand.
Machine describe_machine(const std::string& id, std::span<const WorkerProfile> profiles) {
  std::vector<uint64_t> figures;
  for (const WorkerProfile& profile : profiles) {
    if (profile.own.machine.id == id) figures.push_back(profile.own.machine.memory_bytes);
  }
  if (id.empty() || figures.size() < 2) return {};
  return {.id = id, .memory_bytes = std::ranges::min(figures) == 0 ? 0 : std::ranges::max(figures)};
}

}  // namespace

std::vector<WorkerDescription> describe(std::span<const WorkerProfile> profiles) {
  std::vector<WorkerDescription> workers;
  for (const WorkerProfile& profile : profiles) {
    WorkerDescription& worker = workers.emplace_back(profile.own);
    worker.machine = describe_machine(profile.own.machine.id, profiles);
    for (size_t index = 0; index < profiles.size(); ++index) {
      const auto link = profile.links.find(profiles[index].own.name);
      if (link != profile.links.end()) worker.peers[index] = link->second;
    }
  }
  pool_speeds_of_twins(workers);
  return workers;
}

std::optional<size_t> Placement::place_of(const std::string& address) const {
  const size_t index =
      std::ranges::find(workers, address, &WorkerDescription::name) - workers.begin();
  if (index == workers.size() || !plan.uses(index)) return std::nullopt;
  return index;
}

std::vector<std::string> Placement::addresses() const {
  std::vector<std::string> used;
  for (size_t index = 0; index < workers.size(); ++index) {
    if (plan.uses(index)) used.push_back(workers[index].name);
  }
  return used;
}

Share Placement::share_of(const std::string& address) const {
  const std::optional<size_t> place = place_of(address);
  return place ? plan.shares[*place] : Share{};
}

std::vector<WorkerDescription> Placement::workers_as_in(
    std::span<const WorkerDescription> latest) const {
  std::vector<WorkerDescription> updated = workers;
  for (WorkerDescription& worker : updated) {
    const auto namesake = std::ranges::find(latest, worker.name, &WorkerDescription::name);
    if (namesake == latest.end()) continue;
    worker = *namesake;
    worker.peers.clear();
    for (const auto& [peer, link] : namesake->peers) {
      const auto place = std::ranges::find(workers, latest[peer].name, &WorkerDescription::name);
      if (place != workers.end()) worker.peers[place - workers.begin()] = link;
    }
  }
  return updated;
}

}  // namespace shoal
