#include "coordinator/planner/offload_split.h"

#include <algorithm>
#include <numeric>

namespace shoal::planning {
namespace {

// The GPUs are filled to the least of this many levels that holds the model.
constexpr uint64_t kLevels = 64;

bool shares_ram(const WorkerDescription& gpu, const WorkerDescription& cpu) {
  return !gpu.machine.id.empty() && gpu.machine.id == cpu.machine.id;
}

// What each GPU may hold once the CPU, which is last, has taken `taken` of the RAM.
std::vector<Space> limits_of_gpus(std::span<const WorkerDescription> workers, uint64_t taken) {
  const WorkerDescription& cpu = workers.back();
  std::vector<WorkerDescription> gpus(workers.begin(), workers.end() - 1);
  for (WorkerDescription& gpu : gpus) {
    // Zero would be no limit.
    if (shares_ram(gpu, cpu)) {
      gpu.machine.memory_bytes = std::max<uint64_t>(cpu.memory_bytes - taken, 1);
    }
  }
  std::vector<size_t> all(gpus.size());
  std::iota(all.begin(), all.end(), 0);
  return space_limits(gpus, all);
}

class OffloadSplitter {
 public:
  OffloadSplitter(const ModelSums& sums, const MemoryModel& memory, const Offload& offload)
      : sums_(sums),
        memory_(memory),
        offload_(offload),
        layers_(sums.config().layers()),
        cpu_layers_(std::min(offload.layers, layers_)) {}

  std::vector<Stage> split(std::span<const WorkerDescription> workers) const {
    const WorkerDescription& cpu = workers.back();
    const Space taken = memory_.with_experts(0, cpu_layers_) + hosted(cpu_layers_, layers_);
    if (!taken.fits_in({cpu.memory_bytes, cpu.disk_bytes})) return {};
    const std::vector<Space> limits = limits_of_gpus(workers, taken.memory);
    for (uint64_t level = 1; level <= kLevels; ++level) {
      std::vector<Stage> stages = fill(limits, level);
      if (!stages.empty() && stages.back().end_layer == layers_) return stages;
    }
    return {};
  }

 private:
  std::vector<uint32_t> hosted_layers(uint32_t first, uint32_t end) const {
    return {std::ranges::lower_bound(offload_.expert_layers, first),
            std::ranges::lower_bound(offload_.expert_layers, end)};
  }

  Space hosted(uint32_t first, uint32_t end) const {
    Space space;
    for (const uint32_t layer : hosted_layers(first, end)) {
      space = space + memory_.of_expert(layer, layer + 1) * sums_.config().moe.experts;
    }
    return space;
  }

  // Each GPU in turn takes all the layers that it has room for at this level.
  std::vector<Stage> fill(std::span<const Space> limits, uint64_t level) const {
    const size_t cpu = limits.size();
    std::vector<Stage> stages;
    if (cpu_layers_ > 0) stages.push_back({cpu, 0, cpu_layers_});
    uint32_t first = cpu_layers_;
    for (size_t gpu = 0; gpu < cpu; ++gpu) {
      Space room = limits[gpu];
      room.memory -= room.memory / kLevels * (kLevels - level);
      uint32_t end = layers_;
      while (end > first &&
             !(memory_.with_experts(first, end) - hosted(first, end)).fits_in(room)) {
        --end;
      }
      if (end == first) continue;
      Stage stage{gpu, first, end, {}, hosted_layers(first, end)};
      if (!stage.hosted_layers.empty()) {
        stage.holdings = {{gpu, 0, 0}, {cpu, sums_.config().moe.experts, 1}};
      }
      stages.push_back(std::move(stage));
      first = end;
    }
    return stages;
  }

  const ModelSums& sums_;
  const MemoryModel& memory_;
  const Offload& offload_;
  uint32_t layers_;
  uint32_t cpu_layers_;
};

}  // namespace

std::vector<Stage> split_as_told(const ModelSums& sums, const MemoryModel& memory,
                                 std::span<const WorkerDescription> workers,
                                 const Offload& offload) {
  return OffloadSplitter(sums, memory, offload).split(workers);
}

std::vector<WorkerDescription> with_gpus_served_first(std::span<const WorkerDescription> workers) {
  const std::vector<Space> limits = limits_of_gpus(workers, 0);
  std::vector<WorkerDescription> served(workers.begin(), workers.end());
  WorkerDescription& cpu = served.back();
  for (size_t gpu = 0; gpu < limits.size(); ++gpu) {
    if (!shares_ram(served[gpu], cpu)) continue;
    served[gpu].memory_bytes = limits[gpu].memory;
    cpu.memory_bytes -= std::min(cpu.memory_bytes, limits[gpu].memory);
  }
  return served;
}

}  // namespace shoal::planning
