#include "cli/commands/plan_report.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <nlohmann/json.hpp>
#include <vector>

#include "cli/terminal/figures.h"
#include "cli/terminal/table.h"
#include "coordinator/gateway/telemetry/reports.h"
#include "coordinator/planner/planner.h"
#include "engine/base/error.h"
#include "engine/base/size_text.h"
#include "engine/model/footprint.h"

namespace shoal::cli {
namespace {

using Json = nlohmann::ordered_json;
using Row = std::vector<std::string>;

std::string size(uint64_t bytes) { return size_text(static_cast<double>(bytes)); }
std::string giga(double value, const char* unit) { return decimal(value / 1e9, 1) + unit; }

std::vector<uint32_t> hosted_layers(const Plan& plan, const Stage& stage) {
  std::vector<uint32_t> layers;
  for (uint32_t layer = stage.first_layer; layer < stage.end_layer; ++layer) {
    const auto hosts_it = [&](const Holding& holding) {
      return holding.worker != stage.owner && plan.shares[holding.worker].experts.contains(layer);
    };
    if (std::ranges::any_of(stage.holdings, hosts_it)) layers.push_back(layer);
  }
  return layers;
}

// Such as "0-3,8-9".
std::string layer_ranges(std::span<const uint32_t> layers) {
  std::string text;
  for (size_t first = 0, end = 1; first < layers.size(); first = end++) {
    while (end < layers.size() && layers[end] == layers[end - 1] + 1) ++end;
    text += (first == 0 ? "" : ",") + range_text(layers[first], layers[end - 1] + 1);
  }
  return text;
}

Json worker_json(const WorkerDescription& worker, const ModelLayout& layout, const Plan& plan,
                 size_t index) {
  Json report = {{"address", worker.name},
                 {"device", worker.device},
                 {"spare", !plan.uses(index)},
                 {"memory_bytes", worker.memory_bytes},
                 {"planned_bytes", gateway::footprint_report(plan.footprints[index])},
                 {"disk_bytes", plan.disk_bytes[index]},
                 {"table_bytes", table_bytes(layout, plan.shares[index])},
                 {"speed", speed_json(worker.speed)},
                 {"link",
                  {{"round_trip_seconds", worker.link.round_trip_seconds},
                   {"bytes_per_second", worker.link.bytes_per_second}}}};
  report.update(gateway::share_report(plan.shares[index]));
  return report;
}

Json stage_json(const Plan& plan, const Stage& stage) {
  Json holders = Json::array();
  for (const Holding& holding : stage.holdings) {
    holders.push_back(
        {{"worker", holding.worker}, {"experts", holding.experts}, {"load", holding.load}});
  }
  Json partners = Json::array();
  for (const Partner& partner : stage.partners) partners.push_back(partner.worker);
  return {{"owner", stage.owner},
          {"first_layer", stage.first_layer},
          {"end_layer", stage.end_layer},
          {"first_block", stage.first_block},
          {"end_block", stage.end_block},
          {"expert_holders", holders},
          {"hosted_layers", hosted_layers(plan, stage)},
          {"partners", partners},
          {"least_overlapped_tokens", stage.least_overlapped_tokens}};
}

void print_memory(std::ostream& out, const PlanReport& report) {
  const bool has_run = !report.peak_resident_bytes.empty();
  std::vector<Row> rows = {
      {"WORKER", "LAYERS", "WEIGHTS", "KV CACHE", "STATE", "SCRATCH", "TOTAL", "USABLE"}};
  if (has_run) rows[0].emplace_back("PEAK");
  for (size_t index = 0; index < report.workers.size(); ++index) {
    const Share& share = report.plan.shares[index];
    const Footprint& bytes = report.plan.footprints[index];
    rows.push_back(
        {report.workers[index].name,
         report.plan.uses(index) ? range_text(share.first_layer, share.end_layer) : "spare",
         size(bytes.weights), size(bytes.kv_cache), size(bytes.recurrent_state),
         size(bytes.scratch), size(bytes.total()), size(report.workers[index].memory_bytes)});
    if (has_run) rows.back().push_back(size(report.peak_resident_bytes[index]));
  }
  print_table(out, rows);
  for (size_t index = 0; index < report.workers.size(); ++index) {
    const uint64_t table = table_bytes(report.layout, report.plan.shares[index]);
    if (table == 0) continue;
    out << report.workers[index].name << " also reads " << size(table)
        << " of the n-gram table from disk, where its share takes "
        << size(report.plan.disk_bytes[index]) << ".\n";
  }
  for (const Stage& stage : report.plan.stages) {
    if (stage.end_block == 0) continue;
    out << report.workers[stage.owner].name << " also runs the first "
        << (stage.end_block == 1 ? "block" : concat(stage.end_block, " blocks")) << " of layer "
        << stage.end_layer;
    if (const RowDivision& division = stage.end_division) {
      out << ", and its experts for " << division.of_streams << '/' << RowDivision::kWhole
          << " of streams' rows and " << division.of_prompts << '/' << RowDivision::kWhole
          << " of prompts'";
    }
    out << ".\n";
  }
}

void print_experts(std::ostream& out, const PlanReport& report) {
  std::vector<Row> rows = {{"LAYERS", "EXPERTS ON", "IN EACH", "OF THE PICKS"}};
  for (const Stage& stage : report.plan.stages) {
    for (const Holding& holding : stage.holdings) {
      rows.push_back(
          {holding.worker == stage.owner ? layer_ranges(hosted_layers(report.plan, stage)) : "",
           report.workers[holding.worker].name, concat(holding.experts),
           decimal(100 * holding.load, 0) + "%"});
    }
  }
  print_table(out, rows);
}

std::string heading_of_axis(std::string name) {
  if (name == "expert") return "EACH EXPERT";
  for (char& letter : name) letter = letter == '_' ? ' ' : static_cast<char>(std::toupper(letter));
  return name;
}

void print_portions(std::ostream& out, const PlanReport& report) {
  std::vector<Row> rows = {{"LAYERS", "PORTION ON"}};
  for (const Stage& stage : report.plan.stages) {
    for (const auto& [worker, portion] : stage.partners) {
      const bool is_first = rows.size() == 1;
      rows.push_back({worker == stage.owner ? range_text(stage.first_layer, stage.end_layer) : "",
                      report.workers[worker].name});
      for (const auto& [name, range] : portion.named_ranges()) {
        if (is_first) rows.front().push_back(heading_of_axis(name));
        rows.back().push_back(range_text(range.first, range.end));
      }
    }
  }
  print_table(out, rows);
}

void print_tensor_split_limit(std::ostream& out, double round_trip) {
  if (round_trip == 0) {
    out << "With this context, no round trip is short enough for a tensor split to win.\n";
  } else if (std::isinf(round_trip)) {
    out << "A tensor split would be chosen at any round trip between the workers.\n";
  } else {
    out << "A tensor split wins below a round trip of " << decimal(1e3 * round_trip, 2)
        << " ms between the workers.\n";
  }
}

void print_reuse_and_drafts(std::ostream& out, const Plan& plan) {
  const Capacity& capacity = plan.pipeline.capacity;
  if (capacity.snapshots != 0) {
    out << "\nSTATE includes " << capacity.snapshots << " snapshots of "
        << size(plan.snapshot_bytes) << ", for reusing prompts.\n";
  } else if (plan.pipeline.has_slot_state) {
    out << "\nThere is no room for snapshots of the state, so prompts are not reused.\n";
  }
  if (capacity.draft_tokens == 0) return;
  out << "\nDrafts (" << source_names(sources_of(plan.pipeline)) << ") have up to "
      << capacity.draft_tokens << " tokens. A second row adds "
      << decimal(100 * plan.pipeline.draft_costs.second_row(), 0) << "% to a step.\n";
}

void print_speeds(std::ostream& out, std::span<const WorkerDescription> workers) {
  std::vector<Row> rows = {{"WORKER", "READS", "MULTIPLY-ADDS", "ROUND TRIP", "LINK", "DEVICE"}};
  for (const WorkerDescription& worker : workers) {
    rows.push_back({worker.name, giga(worker.speed.decode_bytes_per_second, " GB/s"),
                    giga(worker.speed.prefill_multiply_adds_per_second, " G/s"),
                    decimal(1e3 * worker.link.round_trip_seconds, 2) + " ms",
                    giga(8 * worker.link.bytes_per_second, " Gbit/s"),
                    worker.device.empty() ? "-" : worker.device});
  }
  print_table(out, rows);
}

}  // namespace

Json PlanReport::json() const {
  const Workload workload;
  const Capacity& capacity = plan.pipeline.capacity;
  Json report = {{"model", model},
                 {"split", split_name(plan.split)},
                 {"context_tokens", plan.pipeline.context_tokens},
                 {"pool_tokens", capacity.pages * kPageTokens},
                 {"slots", capacity.slots},
                 {"step_tokens", capacity.step_tokens},
                 {"snapshots", capacity.snapshots},
                 {"snapshot_bytes", plan.snapshot_bytes},
                 {"spec_type", source_names(sources_of(plan.pipeline))},
                 {"draft_tokens", capacity.draft_tokens},
                 {"predicted",
                  {{"prompt_tokens", workload.prompt_tokens},
                   {"answer_tokens", workload.answer_tokens},
                   {"prefill_tokens_per_second", plan.prediction.prefill_tokens_per_second},
                   {"decode_tokens_per_second", plan.prediction.decode_tokens_per_second},
                   {"seconds", plan.prediction.seconds},
                   {"drafted_tokens_per_second", plan.prediction.drafted_tokens_per_second},
                   {"seconds_with_drafts", plan.prediction.seconds_with_drafts}}}};
  if (tensor_split_round_trip) report["tensor_split_round_trip_seconds"] = *tensor_split_round_trip;
  for (const Stage& stage : plan.stages) report["stages"].push_back(stage_json(plan, stage));
  for (size_t index = 0; index < workers.size(); ++index) {
    Json& worker = report["workers"].emplace_back(worker_json(workers[index], layout, plan, index));
    if (!peak_resident_bytes.empty()) worker["peak_resident_bytes"] = peak_resident_bytes[index];
  }
  return report;
}

void PlanReport::print(std::ostream& out) const {
  const Workload workload;
  const Capacity& capacity = plan.pipeline.capacity;
  out << model << ", split by " << split_name(plan.split) << ", with "
      << capacity.pages * kPageTokens << " tokens of context for up to " << capacity.slots
      << (capacity.slots == 1 ? " request" : " requests") << " at once.\n";
  // A difference of less than a page is only the pool's rounding.
  if (plan.pipeline.context_tokens + kPageTokens <= capacity.pages * kPageTokens) {
    out << "One request can use " << plan.pipeline.context_tokens
        << " of them, which is all the context that the model has.\n";
  }
  out << '\n';
  print_speeds(out, workers);
  out << '\n';
  print_memory(out, *this);
  if (plan.split == Split::kExperts) print_experts(out << '\n', *this);
  if (plan.split == Split::kTensor) print_portions(out << '\n', *this);
  print_reuse_and_drafts(out, plan);
  out << "\nPredicted for a prompt of " << workload.prompt_tokens << " tokens and an answer of "
      << workload.answer_tokens << ": prefill "
      << decimal(plan.prediction.prefill_tokens_per_second, 1) << " and decode "
      << decimal(plan.prediction.decode_tokens_per_second, 1) << " tokens/s, "
      << decimal(plan.prediction.seconds, 1) << " s in all.\n";
  if (capacity.has_guesser()) {
    out << "With drafts that are right as often as usual: decode "
        << decimal(plan.prediction.drafted_tokens_per_second, 1) << " tokens/s, "
        << decimal(plan.prediction.seconds_with_drafts, 1) << " s in all.\n";
  }
  if (tensor_split_round_trip) print_tensor_split_limit(out, *tensor_split_round_trip);
}

}  // namespace shoal::cli
