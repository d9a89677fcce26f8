// The JSON that describes the cluster and the model.
#pragma once

#include <array>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "coordinator/gateway/telemetry/model_facts.h"

namespace shoal::gateway {

// For any client. In place of a cause that may name a file, it refers them to `source`.
std::string public_cause(const std::string& cause, const std::string& source);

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

// In the order of Presence, as llama-server spells them.
inline constexpr std::array kPresenceNames = {"unloaded", "loading", "loaded"};

// What its plan takes on all the workers.
uint64_t planned_bytes(const ClusterStatus& cluster);

// For /cluster: one model in full, and a line on each of `all`. Without `with_usage`, it leaves out
// the figures that follow from requests.
std::string cluster_report(const std::string& model, const ClusterStatus& cluster,
                           std::span<const ModelState> all, TokenTotals tokens, bool with_usage);

// An entry of /v1/models. `created` is in Unix time.
nlohmann::ordered_json model_report(const ModelState& model, int64_t created);

// llama-server's /props.
std::string props_report(const ServedModel& model, const ModelState& state);

// The file openapi.json, which the build embeds.
std::string_view openapi_description();

}  // namespace shoal::gateway
