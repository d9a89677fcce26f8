#include "coordinator/planner/plan.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace shoal {
namespace {

// Devices of one name on different machines may really differ, so less is put down to noise.
constexpr double kMostNoiseAcrossMachines = 1.2;

// By machine and device.
using Groups = std::map<std::pair<std::string, std::string>, std::vector<DeviceSpeed*>>;

void pool_speeds(const Groups& groups, double most_ratio) {
  for (const auto& [key, twins] : groups) {
    for (const auto rate :
         {&DeviceSpeed::peak_bytes_per_second, &DeviceSpeed::peak_multiply_adds_per_second,
          &DeviceSpeed::decode_bytes_per_second, &DeviceSpeed::prefill_multiply_adds_per_second,
          &DeviceSpeed::float_multiply_adds_per_second}) {
      const auto [slowest, fastest] = std::ranges::minmax(twins, {}, rate);
      if (fastest->*rate > most_ratio * slowest->*rate) continue;
      double sum = 0;
      for (const DeviceSpeed* speed : twins) sum += speed->*rate;
      for (DeviceSpeed* speed : twins) speed->*rate = sum / static_cast<double>(twins.size());
    }
  }
}

}  // namespace

std::string_view split_name(Split split) {
  switch (split) {
    case Split::kLayers:
      return "layers";
    case Split::kExperts:
      return "experts";
    case Split::kTensor:
      return "tensor";
    case Split::kAuto:
      break;
  }
  return "auto";
}

Link link_between(std::span<const WorkerDescription> workers, size_t one, size_t other) {
  for (const auto& [from, to] : {std::pair(one, other), std::pair(other, one)}) {
    const auto measured = workers[from].peers.find(to);
    if (measured != workers[from].peers.end()) return measured->second;
  }
  return worse_of(workers[one].link, workers[other].link);
}

Link worse_of(const Link& one, const Link& other) {
  return {std::max(one.round_trip_seconds, other.round_trip_seconds),
          (one.seconds_for(1) > other.seconds_for(1) ? one : other).bytes_per_second};
}

bool Stage::is_hosted(uint32_t layer) const {
  return !holdings.empty() &&
         (hosted_layers.empty() || std::ranges::binary_search(hosted_layers, layer));
}

double Stage::hosted_fraction(uint32_t routed_layers) const {
  if (holdings.empty()) return 0;
  return hosted_layers.empty() ? 1 : static_cast<double>(hosted_layers.size()) / routed_layers;
}

void pool_speeds_of_twins(std::span<WorkerDescription> workers) {
  Groups on_one_machine;
  Groups anywhere;
  for (WorkerDescription& worker : workers) {
    anywhere[{"", worker.device}].push_back(&worker.speed);
    if (worker.machine.id.empty()) continue;
    on_one_machine[{worker.machine.id, worker.device}].push_back(&worker.speed);
  }
  pool_speeds(on_one_machine, INFINITY);
  pool_speeds(anywhere, kMostNoiseAcrossMachines);
}

}  // namespace shoal
