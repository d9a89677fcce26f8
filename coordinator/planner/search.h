// Which workers to use, in what order and in what teams.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "coordinator/planner/model_sums.h"
#include "coordinator/planner/plan.h"

namespace shoal::planning {

struct Problem {
  const ModelSums& sums;
  std::span<const WorkerDescription> workers;
  Capacity capacity;
  Split split = Split::kAuto;
  bool layers_only = false;            // rules out the other splits under kAuto
  std::span<const double> popularity;  // of a typical layer's experts; may be empty
  Offload offload;                     // if it is told what to hold, there is nothing to search for
  uint32_t stage_workers = 0;          // in a tensor split; zero to choose
};

// The stages of the quickest plan, as the `split_` functions gave them. Empty if none fits.
std::vector<Stage> find_quickest(const Problem& problem);

// Whether that would find any, told sooner.
bool any_fits(const Problem& problem);

bool has_hosts(std::span<const Stage> stages);
bool has_partners(std::span<const Stage> stages);

// Owners, hosts and partners, in ascending order.
std::vector<size_t> workers_of(std::span<const Stage> stages);

}  // namespace shoal::planning
