// The JSON that describes the cluster and the model.
#pragma once

#include <array>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <utility>

#include "coordinator/cluster/status.h"

namespace shoal::gateway {

struct ServedModel;

// In the order of WorkerState.
inline constexpr std::array kWorkerStateNames = {"connecting", "spare",    "receiving",
                                                 "loading",    "ready",    "slow",
                                                 "probation",  "draining", "lost"};
static_assert(kWorkerStateNames.size() == static_cast<size_t>(WorkerState::kLost) + 1);

std::array<std::pair<const char*, uint64_t>, 4> footprint_parts(const Footprint& footprint);

// Those parts, and their total.
nlohmann::ordered_json footprint_report(const Footprint& footprint);

// Its layers, its portion of them, and its experts, as fields of a worker.
nlohmann::ordered_json share_report(const Share& share);

// Since the gateway started.
struct TokenTotals {
  uint64_t prompt = 0;  // that were computed
  uint64_t cached = 0;
  uint64_t generated = 0;
};

// For /cluster. Without `with_usage`, it leaves out the figures that follow from requests.
std::string cluster_report(const std::string& model, const ClusterStatus& cluster,
                           TokenTotals tokens, bool with_usage);

// An entry of /v1/models. `created` is in Unix time.
std::string model_report(const std::string& model, const ClusterStatus& cluster, int64_t created);

// llama-server's /props.
std::string props_report(const ServedModel& model, const ClusterStatus& cluster);

// The file openapi.json, which the build embeds.
std::string_view openapi_description();

}  // namespace shoal::gateway
