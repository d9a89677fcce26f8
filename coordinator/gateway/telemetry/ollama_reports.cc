#include "coordinator/gateway/telemetry/ollama_reports.h"

#include <spdlog/fmt/fmt.h>

#include <nlohmann/json.hpp>

#include "coordinator/gateway/api/json.h"
#include "coordinator/gateway/api/ollama/ollama_format.h"
#include "coordinator/gateway/telemetry/reports.h"

namespace shoal::gateway {
namespace {

Json details_of(const ModelFacts& model) {
  const double millions = static_cast<double>(model.parameters) / 1e6;
  return {{"parent_model", ""},
          {"format", "gguf"},
          {"family", model.architecture},
          {"families", Json::array({model.architecture})},
          {"parameter_size", millions >= 1000 ? fmt::format("{:.1f}B", millions / 1000)
                                              : fmt::format("{:.0f}M", millions)},
          {"quantization_level", model.weight_type}};
}

Json entry_of(const ModelFacts& model, uint64_t bytes) {
  return {{"name", model.tagged_name()},
          {"model", model.tagged_name()},
          {"modified_at", time_text(model.modified)},
          {"size", bytes},
          {"digest", model.digest},
          {"details", details_of(model)}};
}

uint64_t bytes_on_gpus(const ClusterStatus& cluster) {
  uint64_t bytes = 0;
  for (const WorkerStatus& worker : cluster.workers) {
    if (!worker.device.starts_with("cpu")) bytes += worker.footprint.total();
  }
  return bytes;
}

Json capabilities_of(const ServedModel& model) {
  if (model.summary == Summary::kScore) return Json::array();
  if (model.summary != Summary::kNone) return Json::array({"embedding"});
  Json all = Json::array({"completion"});
  if (model.chat_template.has_readable_calls()) all.push_back("tools");
  if (model.tokenizer.find_special("<|fim_middle|>")) all.push_back("insert");
  const std::string& source = model.chat_template.source();
  if (source.find("think") != std::string::npos) all.push_back("thinking");
  return all;
}

}  // namespace

std::string ollama_tags(std::span<const ModelState> models) {
  Json list = Json::array();
  for (const ModelState& model : models)
    list.push_back(entry_of(*model.facts, model.facts->file_bytes));
  return serialize({{"models", std::move(list)}});
}

std::string ollama_running(std::span<const ModelState> models) {
  // Ollama says "for ever" with a time that is far off.
  constexpr std::time_t kCentury = std::time_t{100} * 365 * 24 * 3600;
  Json list = Json::array();
  for (const auto& [facts, status] : models) {
    if (status.presence != Presence::kLoaded) continue;
    Json& entry = list.emplace_back(entry_of(*facts, planned_bytes(status)));
    entry["size_vram"] = bytes_on_gpus(status);
    entry["context_length"] = facts->context_in(status);
    entry["expires_at"] = time_text(std::time(nullptr) + status.seconds_to_stay.value_or(kCentury));
  }
  return serialize({{"models", std::move(list)}});
}

std::string ollama_show(const ModelState& state, const ServedModel& model) {
  const ModelFacts& facts = *state.facts;
  const Json info = {{"general.architecture", facts.architecture},
                     {"general.basename", facts.name},
                     {"general.parameter_count", facts.parameters},
                     {facts.architecture + ".context_length", facts.context_in(state.status)},
                     {facts.architecture + ".embedding_length", facts.width}};
  return serialize(
      {{"template", model.summary == Summary::kNone ? model.chat_template.source() : ""},
       {"details", details_of(facts)},
       {"model_info", info},
       {"capabilities", capabilities_of(model)},
       {"modified_at", time_text(facts.modified)}});
}

}  // namespace shoal::gateway
