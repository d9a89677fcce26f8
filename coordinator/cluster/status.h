// A snapshot of the cluster, for /health, /cluster and /metrics.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/director/stay.h"
#include "engine/model/footprint.h"
#include "engine/model/share.h"

namespace shoal {

enum class WorkerState : uint8_t {
  kConnecting,
  kSpare,
  kReceiving,
  kLoading,
  kReady,
  kSlow,
  kProbation,
  kDraining,
  kLost
};

// A histogram, from a small model's decode step to a large one's chunk of a prompt.
struct StepTimes {
  static constexpr std::array kBounds = {0.001, 0.002, 0.005, 0.01, 0.015, 0.02, 0.035, 0.05,
                                         0.1,   0.25,  0.5,   1.0,  2.5,   5.0,  15.0,  60.0};

  void add(double seconds) {
    ++counts[std::ranges::lower_bound(kBounds, seconds) - kBounds.begin()];
    total_seconds += seconds;
  }

  std::array<uint64_t, kBounds.size() + 1> counts{};  // up to each bound, then above them all
  double total_seconds = 0;
};

// As last measured.
struct LinkStatus {
  std::string peer;  // a worker's address; empty for the coordinator
  double round_trip_seconds = 0;
  double bytes_per_second = 0;
};

struct WorkerStatus {
  std::string address;
  WorkerState state = WorkerState::kConnecting;
  std::string detail;  // why it is connecting, slow, on probation or lost
  std::string device;
  uint64_t memory_bytes = 0;  // usable
  Share share;
  Footprint footprint;
  uint64_t table_bytes = 0;          // that its share keeps on the disk, and not in memory
  double progress = 0;               // from 0 to 1, while receiving or loading
  uint64_t peak_resident_bytes = 0;  // of its process
  uint64_t loads = 0;                // times that it has loaded a share
  std::vector<LinkStatus> links;
  // Totals, without warm-up.
  uint64_t sent_bytes = 0;  // on its links, but for weights
  uint64_t received_bytes = 0;
  StepTimes step_times;
  uint64_t received_weight_bytes = 0;
  uint64_t loaded_weight_bytes = 0;  // read onto its device
  uint64_t steps = 0;
  double busy_seconds = 0;
  uint64_t expert_picks = 0;  // times that a router picked an expert held here
};

// For the planner's default workload, in tokens a second.
struct PredictedRates {
  double prefill = 0;
  double decode = 0;
  double drafted = 0;
  double learned_seconds = 0;  // of the plan's steps, from which they have been corrected
};

struct ClusterStatus {
  Presence presence = Presence::kLoading;
  bool is_pinned = true;
  bool is_starting = false;                // it is to be loaded at the start, and has not been yet
  std::optional<int64_t> seconds_to_stay;  // if no more requests come; with none, for ever
  std::string failure;  // why it could not be loaded, the last time that it was tried

  bool ready = false;      // a plan runs, or the workers that are here suffice for the next
  bool accepting = false;  // it is ready, or requests may wait for it to be
  // What it is waiting for or what went wrong; or why the running plan has less context.
  std::string detail;
  bool recovering =
      false;  // a fault has ended the last epoch; while it is accepting, requests wait
  uint64_t recoveries = 0;  // that have succeeded
  uint64_t epoch = 0;
  std::string split;  // "layers", "experts" or "tensor"
  PredictedRates predicted;
  std::vector<WorkerStatus> workers;
  uint32_t layers = 0;
  uint32_t experts_per_layer = 0;
  // By layer and expert, or null. Shared, since a status is made after every step.
  std::shared_ptr<const std::vector<std::vector<uint64_t>>> expert_picks;
  uint64_t pool_tokens = 0;          // the context that all sequences share
  uint32_t context_tokens = 0;       // the most that one sequence can hold
  uint32_t full_context_tokens = 0;  // the same with no worker missing
  // A prompt must be shorter: the full context while workers are waited for, and else the present.
  uint32_t accepted_context_tokens = 0;
  uint32_t used_context_tokens = 0;
  uint32_t slots = 0;  // requests that can run at once
  uint32_t running_requests = 0;
  uint32_t waiting_requests = 0;
  uint64_t preemptions = 0;
  uint32_t cached_context_tokens = 0;  // kept for reuse, and held by no request
  uint32_t used_snapshots = 0;
  uint32_t snapshots = 0;  // that there is room for
};

}  // namespace shoal
