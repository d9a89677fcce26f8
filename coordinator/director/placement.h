// Measured workers, and plans for them. Workers are known by their addresses.
#pragma once

#include <array>
#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "coordinator/planner/planner.h"

namespace shoal {

// The rates of a device that plans depend on.
inline constexpr std::array kPlannedRates = {&DeviceSpeed::decode_bytes_per_second,
                                             &DeviceSpeed::prefill_multiply_adds_per_second,
                                             &DeviceSpeed::float_multiply_adds_per_second};

// What a survey has found of one worker, whoever it may be planned with.
struct WorkerProfile {
  WorkerDescription own;              // with no peers, and with its machine as it sees it
  std::map<std::string, Link> links;  // to some other workers
  bool joined = false;                // if not, it is in --workers
};

// What the planner needs to know of these workers together.
std::vector<WorkerDescription> describe(std::span<const WorkerProfile> profiles);

// The measurements that an earlier coordinator's plan was made from.
struct PlanBasis {
  std::vector<WorkerDescription> workers;  // with only their names, speeds, corrections and links
  ExpertPicks expert_picks;
};

// A plan, and the measurements that it was made from.
struct Placement {
  std::vector<WorkerDescription> workers;
  Plan plan;
  ExpertPicks expert_picks;

  // The worker's index, if the plan gives it a share.
  std::optional<size_t> place_of(const std::string& address) const;
  bool uses(const std::string& address) const { return place_of(address).has_value(); }
  // Of the workers that have shares.
  std::vector<std::string> addresses() const;
  // Empty if it has none.
  Share share_of(const std::string& address) const;
  // Of one that has a share.
  Space space_of(const std::string& address) const {
    return plan.space_of(place_of(address).value());
  }
  uint32_t context() const { return plan.pipeline.context_tokens; }

  // Its workers in order, each with the figures of its namesake in `latest`, if any.
  std::vector<WorkerDescription> workers_as_in(std::span<const WorkerDescription> latest) const;
};

}  // namespace shoal
