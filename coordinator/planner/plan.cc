#include "coordinator/planner/plan.h"

#include <algorithm>
#include <utility>

namespace shoal {
namespace {

// Between two measurements of one device, on a busy host.
constexpr double kMostNoise = 2;

}  // namespace

std::string_view split_name(Split split) {
  switch (split) {
    case Split::kLayers:
      return "layers";
    case Split::kExperts:
      return "experts";
    case Split::kAuto:
      break;
  }
  return "auto";
}

void pool_speeds_of_twins(std::span<WorkerDescription> workers) {
  std::map<std::pair<std::string, std::string>, std::vector<DeviceSpeed*>> groups;
  for (WorkerDescription& worker : workers) {
    if (!worker.machine.id.empty())
      groups[{worker.machine.id, worker.device}].push_back(&worker.speed);
  }
  for (const auto& [key, twins] : groups) {
    for (const auto rate :
         {&DeviceSpeed::peak_bytes_per_second, &DeviceSpeed::peak_multiply_adds_per_second,
          &DeviceSpeed::decode_bytes_per_second, &DeviceSpeed::prefill_multiply_adds_per_second,
          &DeviceSpeed::float_multiply_adds_per_second}) {
      const auto [slowest, fastest] = std::ranges::minmax(twins, {}, rate);
      if (fastest->*rate > kMostNoise * slowest->*rate) continue;
      double sum = 0;
      for (const DeviceSpeed* speed : twins) sum += speed->*rate;
      for (DeviceSpeed* speed : twins) speed->*rate = sum / static_cast<double>(twins.size());
    }
  }
}

}  // namespace shoal
