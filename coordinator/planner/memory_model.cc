#include "coordinator/planner/memory_model.h"

#include <algorithm>
#include <functional>

namespace shoal::planning {

MemoryModel::MemoryModel(const ModelSums& sums, const Capacity& capacity)
    : sums_(sums),
      capacity_(capacity),
      kv_per_layer_(kv_bytes_per_layer(sums.config(), capacity)),
      state_per_layer_(recurrent_bytes_per_layer(sums.config(), capacity)),
      of_host_(footprint(sums.layout(), {}, capacity).total()) {
  const uint32_t layers = sums.config().layers();
  const Share examples[] = {{1, 2}, {0, 1}, {layers - 1, layers}, {0, layers}};
  for (const Share& share : examples) {
    if (share.end_layer > layers) continue;
    beside_layers_.at(role(share.embeds(), share.has_head(sums.config()))) =
        footprint(sums.layout(), share, capacity).total() -
        of_layers(share.first_layer, share.end_layer);
  }
}

uint64_t MemoryModel::without_experts(uint32_t first_layer, uint32_t end_layer) const {
  if (first_layer == end_layer) return of_host_;
  return beside_layers(first_layer == 0, end_layer == sums_.config().layers()) +
         of_layers(first_layer, end_layer);
}

bool MemoryModel::holds(const Stage& stage, uint32_t first_layer, uint32_t end_layer,
                        std::span<const uint64_t> limits) const {
  if (stage.partners.empty()) return with_experts(first_layer, end_layer) <= limits[stage.owner];
  return std::ranges::all_of(stage.partners, [&](const Partner& partner) {
    const ModelSums& sums = sums_.narrowed(partner.portion);
    std::unique_ptr<MemoryModel>& model = narrowed_[&sums];
    if (!model) model = std::make_unique<MemoryModel>(sums, capacity_);
    return model->with_experts(first_layer, end_layer) <= limits[partner.worker];
  });
}

bool MemoryModel::fits(std::span<const Stage> stages, std::span<const uint64_t> limits) const {
  std::vector<uint64_t> bytes(limits.size());
  for (const Stage& stage : stages) {
    bytes[stage.owner] = stage.holdings.empty()
                             ? with_experts(stage.first_layer, stage.end_layer)
                             : without_experts(stage.first_layer, stage.end_layer);
  }
  for (const Stage& stage : stages) {
    const uint64_t expert = sums_.of(stage.first_layer, stage.end_layer).held_by_expert;
    for (const Holding& holding : stage.holdings) {
      if (bytes[holding.worker] == 0) bytes[holding.worker] = of_host_;
      bytes[holding.worker] += holding.experts * expert;
    }
  }
  return std::ranges::equal(bytes, limits, std::less_equal());
}

uint64_t MemoryModel::of_layers(uint32_t first_layer, uint32_t end_layer) const {
  const LayerSums layers = sums_.of(first_layer, end_layer);
  return layers.held_without_experts + layers.attention_layers * kv_per_layer_ +
         layers.delta_net_layers * state_per_layer_;
}

std::vector<uint64_t> memory_limits(std::span<const WorkerDescription> workers,
                                    std::span<const size_t> used) {
  std::vector<uint64_t> limits(workers.size());
  for (const size_t index : used) {
    const WorkerDescription& worker = workers[index];
    limits[index] = worker.memory_bytes;
    if (worker.machine.id.empty() || worker.machine.memory_bytes == 0) continue;
    double claimed = 0;
    for (const size_t other : used) {
      if (workers[other].machine.id != worker.machine.id) continue;
      claimed += static_cast<double>(workers[other].memory_bytes);
    }
    const double granted = static_cast<double>(worker.machine.memory_bytes) / claimed;
    if (granted < 1) {
      limits[index] = static_cast<uint64_t>(granted * static_cast<double>(worker.memory_bytes));
    }
  }
  return limits;
}

}  // namespace shoal::planning
