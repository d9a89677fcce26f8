#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "coordinator/planner/model_sums.h"
#include "coordinator/planner/plan.h"

namespace shoal::planning {

Space space_of(const ModelLayout& layout, const Share& share, const Capacity& capacity);

// The totals that `footprint` gives, in constant time. The sums must outlive it. One thread at a
// time may call.
class MemoryModel {
 public:
  MemoryModel(const ModelSums& sums, const Capacity& capacity);

  // Of a worker that owns these layers, or none if the range is empty, before any routed experts.
  Space without_experts(uint32_t first_layer, uint32_t end_layer) const;
  Space with_experts(uint32_t first_layer, uint32_t end_layer) const {
    return without_experts(first_layer, end_layer) +
           of_expert(first_layer, end_layer) * sums_.config().moe.experts;
  }
  // Of one routed expert from each of these layers.
  Space of_expert(uint32_t first_layer, uint32_t end_layer) const;

  // `limits` has an entry for every worker.
  // Whether the stage's owner, or each of its partners, could hold these layers with no hosts.
  bool holds(const Stage& stage, uint32_t first_layer, uint32_t end_layer,
             std::span<const Space> limits) const;
  // For stages without partners.
  bool fits(std::span<const Stage> stages, std::span<const Space> limits) const;

  // The two parts of an owner's `without_experts`.
  Space of_layers(uint32_t first_layer, uint32_t end_layer) const;
  Space beside_layers(bool embeds, bool has_head) const {
    return beside_layers_.at(role(embeds, has_head));
  }

 private:
  Space beyond_layers(const Stage& stage) const;
  Space of_leading(uint32_t layer, uint32_t blocks) const;
  static size_t role(bool embeds, bool has_head) { return (embeds ? 1 : 0) + (has_head ? 2 : 0); }

  const ModelSums& sums_;
  Capacity capacity_;
  std::vector<uint64_t> remembered_before_;  // bytes of pages and slots, by layer
  Space of_host_;
  Space of_draft_model_;
  std::array<Space, 4> beside_layers_{};  // scratch, embedding and head
  mutable std::map<const ModelSums*, std::unique_ptr<MemoryModel>> narrowed_;
};

// What each worker may hold while just those in `used` are at work: the workers on a machine share
// its memory in proportion to their own limits.
std::vector<Space> space_limits(std::span<const WorkerDescription> workers,
                                std::span<const size_t> used);

}  // namespace shoal::planning
