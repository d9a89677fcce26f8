#include "coordinator/gateway/telemetry/reports.h"

#include <nlohmann/json.hpp>

#include "coordinator/gateway/api/json.h"
#include "coordinator/gateway/api/served_model.h"
#include "coordinator/gateway/api/summary_request.h"
#include "engine/base/lower_case.h"

namespace shoal::gateway {
namespace {

Json worker_report(const WorkerStatus& worker, bool with_usage) {
  Json report = {{"address", worker.address},
                 {"state", kWorkerStateNames[static_cast<size_t>(worker.state)]},
                 {"detail", worker.detail},
                 {"progress", worker.progress},
                 {"device", worker.device},
                 {"memory_bytes", worker.memory_bytes},
                 {"planned_bytes", footprint_report(worker.footprint)},
                 {"table_bytes", worker.table_bytes},
                 {"loads", worker.loads},
                 {"received_weight_bytes", worker.received_weight_bytes},
                 {"loaded_weight_bytes", worker.loaded_weight_bytes}};
  report.update(share_report(worker.share));
  if (with_usage) {
    report.update({{"peak_resident_bytes", worker.peak_resident_bytes},
                   {"steps", worker.steps},
                   {"busy_seconds", worker.busy_seconds},
                   {"expert_picks", worker.expert_picks}});
  } else {
    report["experts"].clear();  // a plan deals them out by how often they have been picked
  }
  return report;
}

const char* presence_name(const ClusterStatus& cluster) {
  return kPresenceNames.at(static_cast<size_t>(cluster.presence));
}

Json usage_report(const ClusterStatus& cluster, TokenTotals tokens) {
  return {{"prompt_tokens", tokens.prompt},
          {"cached_tokens", tokens.cached},
          {"generated_tokens", tokens.generated},
          {"used_context_tokens", cluster.used_context_tokens},
          {"cached_context_tokens", cluster.cached_context_tokens},
          {"used_snapshots", cluster.used_snapshots},
          {"preemptions", cluster.preemptions},
          {"predicted",
           {{"prefill_tokens_per_second", cluster.predicted.prefill},
            {"decode_tokens_per_second", cluster.predicted.decode},
            {"drafted_tokens_per_second", cluster.predicted.drafted},
            {"learned_seconds", cluster.predicted.learned_seconds}}},
          {"expert_picks", cluster.expert_picks ? Json(*cluster.expert_picks) : Json::array()}};
}

}  // namespace

Json footprint_report(const Footprint& footprint) {
  Json report;
  for (const auto& [use, bytes] : footprint_parts(footprint)) report[use] = bytes;
  report["total"] = footprint.total();
  return report;
}

Json share_report(const Share& share) {
  Json experts = Json::object();
  for (const auto& [layer, held] : share.experts) experts[std::to_string(layer)] = held;
  Json portion;
  if (share.portion) {
    for (const auto& [name, range] : share.portion->named_ranges()) {
      portion[name] = {{"first", range.first}, {"end", range.end}};
    }
  }
  return {{"first_layer", share.first_layer},
          {"end_layer", share.end_layer},
          {"first_block", share.first_block},
          {"end_block", share.end_block},
          {"end_division",
           {{"of_streams", share.end_division.of_streams},
            {"of_prompts", share.end_division.of_prompts}}},
          {"portion", std::move(portion)},
          {"experts", std::move(experts)}};
}

std::array<std::pair<const char*, uint64_t>, 4> footprint_parts(const Footprint& footprint) {
  return {{{"weights", footprint.weights},
           {"kv_cache", footprint.kv_cache},
           {"recurrent_state", footprint.recurrent_state},
           {"scratch", footprint.scratch}}};
}

// A path has no certain end, so a cause that may hold one is left out whole.
std::string public_cause(const std::string& cause, const std::string& source) {
  const bool may_name_file =
      cause.find('/') != std::string::npos || lower_case(cause).find(".gguf") != std::string::npos;
  return cause.empty() || may_name_file ? source + " says why" : cause;
}

uint64_t planned_bytes(const ClusterStatus& cluster) {
  uint64_t bytes = 0;
  for (const WorkerStatus& worker : cluster.workers) bytes += worker.footprint.total();
  return bytes;
}

std::string cluster_report(const std::string& model, const ClusterStatus& cluster,
                           std::span<const ModelState> all, TokenTotals tokens, bool with_usage) {
  Json report = {{"model", model},
                 {"ready", cluster.ready},
                 {"accepting", cluster.accepting},
                 {"detail", cluster.detail},
                 {"recovering", cluster.recovering},
                 {"recoveries", cluster.recoveries},
                 {"epoch", cluster.epoch},
                 {"split", cluster.split},
                 {"layers", cluster.layers},
                 {"experts_per_layer", cluster.experts_per_layer},
                 {"context_tokens", cluster.context_tokens},
                 {"full_context_tokens", cluster.full_context_tokens},
                 {"snapshots", cluster.snapshots},
                 {"running_requests", cluster.running_requests},
                 {"waiting_requests", cluster.waiting_requests},
                 {"workers", Json::array()},
                 {"status", presence_name(cluster)},
                 {"models", Json::array()},
                 {"shows_usage", with_usage}};
  for (const WorkerStatus& worker : cluster.workers) {
    report["workers"].push_back(worker_report(worker, with_usage));
  }
  for (const auto& [facts, status] : all) {
    report["models"].push_back({{"id", facts->name},
                                {"purpose", purpose_of(facts->summary)},
                                {"status", presence_name(status)},
                                {"pinned", status.is_pinned},
                                {"detail", status.failure.empty() ? status.detail : status.failure},
                                {"planned_bytes", planned_bytes(status)},
                                {"running_requests", status.running_requests},
                                {"waiting_requests", status.waiting_requests}});
  }
  if (with_usage) report.update(usage_report(cluster, tokens));
  return serialize(report);
}

Json model_report(const ModelState& model, int64_t created) {
  const uint32_t context = model.facts->context_in(model.status);
  Json status = {{"value", presence_name(model.status)}};
  if (!model.status.failure.empty())
    status.update({{"failed", true}, {"error", public_cause(model.status.failure, "the log")}});
  return {{"id", model.facts->name},
          {"object", "model"},
          {"created", created},
          {"owned_by", "shoal"},
          {"purpose", purpose_of(model.facts->summary)},
          {"status", std::move(status)},
          {"context_length", context},
          {"meta", {{"n_ctx", context}}}};
}

std::string props_report(const ServedModel& model, const ModelState& state) {
  const ClusterStatus& cluster = state.status;
  const SamplingParams& sampling = model.sampling;
  const auto or_minus_one = [](uint32_t count) {
    return count == UINT32_MAX ? Json(-1) : Json(count);
  };
  const Json params = {{"temperature", sampling.temperature},
                       {"top_k", sampling.top_k},
                       {"top_p", sampling.top_p},
                       {"min_p", sampling.min_p},
                       {"presence_penalty", sampling.presence_penalty},
                       {"frequency_penalty", sampling.frequency_penalty},
                       {"repeat_penalty", sampling.repeat_penalty},
                       {"repeat_last_n", or_minus_one(sampling.penalty_window)},
                       {"n_predict", or_minus_one(model.max_tokens)}};
  const bool calls_tools = model.chat_template.has_readable_calls();
  const auto spelling = [&](std::optional<Token> token) {
    return token ? model.tokenizer.bytes(*token) : "";
  };
  return serialize({{"default_generation_settings",
                     {{"n_ctx", state.facts->context_in(cluster)}, {"params", params}}},
                    {"total_slots", cluster.slots},
                    {"model_alias", model.name},
                    {"is_sleeping", cluster.presence == Presence::kUnloaded},
                    {"modalities", {{"vision", false}, {"audio", false}}},
                    {"chat_template", model.chat_template.source()},
                    {"chat_template_caps",
                     {{"supports_tools", calls_tools},
                      {"supports_tool_calls", calls_tools},
                      {"supports_parallel_tool_calls", calls_tools},
                      {"supports_system_role", true}}},
                    {"bos_token", spelling(model.tokenizer.bos())},
                    {"eos_token", spelling(model.tokenizer.eos())}});
}

}  // namespace shoal::gateway
