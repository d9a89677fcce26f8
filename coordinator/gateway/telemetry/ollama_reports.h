// The JSON with which Ollama describes its models.
#pragma once

#include <span>
#include <string>

#include "coordinator/gateway/telemetry/model_facts.h"

namespace shoal::gateway {

struct ServedModel;

// For /api/tags, /api/ps and /api/show.
std::string ollama_tags(std::span<const ModelState> models);
std::string ollama_running(std::span<const ModelState> models);
std::string ollama_show(const ModelState& state, const ServedModel& model);

// Clients judge by it what the server can do, so it is of the release whose API this follows.
inline constexpr const char* kOllamaVersion = R"({"version":"0.12.11"})";

}  // namespace shoal::gateway
