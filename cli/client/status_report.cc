#include "cli/client/status_report.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <sstream>

#include "cli/terminal/figures.h"
#include "cli/terminal/table.h"
#include "cli/terminal/terminal.h"
#include "engine/base/size_text.h"

namespace shoal::cli {
namespace {

using Json = nlohmann::ordered_json;

// How fast totals have grown since an earlier report. A restart sets them back to zero.
struct Rates {
  Json earlier;
  double seconds = 0;

  double of(const Json& now, const Json& before, const char* total) const {
    return std::max(now.value(total, 0.0) - before.value(total, 0.0), 0.0) / seconds;
  }

  double tokens(const Json& cluster, const char* total) const {
    return of(cluster, earlier, total);
  }

  double busy_share(const Json& worker) const {
    for (const Json& before : earlier.at("workers")) {
      if (before.at("address") != worker.at("address")) continue;
      return std::min(of(worker, before, "busy_seconds"), 1.0);
    }
    return 0;
  }
};

std::string percent(double share) { return concat(std::lround(100 * share), "%"); }

std::vector<std::string> worker_row(const Json& worker, const std::optional<Rates>& rates) {
  std::string state = worker.at("state");
  if (state == "receiving" || state == "loading") {
    state += " " + percent(worker.at("progress"));
  }
  const uint32_t first = worker.at("first_layer");
  const uint32_t end = worker.at("end_layer");
  size_t experts = 0;
  for (const Json& of_layer : worker.at("experts")) experts += of_layer.size();
  std::string steps = "-";
  std::string busy = "-";
  if (worker.contains("steps")) {
    steps = worker.at("steps").dump();
    busy =
        rates ? percent(rates->busy_share(worker)) : decimal(worker.at("busy_seconds"), 1) + " s";
  }
  return {worker.at("address"),
          state,
          worker.at("device"),
          range_text(first, end),
          experts > 0 ? concat(experts) : "-",
          size_text(worker.at("planned_bytes").at("total")) + " of " +
              size_text(worker.at("memory_bytes")),
          steps,
          busy};
}

void print_state(std::ostream& out, const Json& cluster) {
  const auto text = [&](const char* key) { return cluster.at(key).get<std::string>(); };
  const bool ready = cluster.at("ready");
  if (cluster.value("status", "") == "unloaded") {
    out << text("model") << " is not loaded; a request will load it.\n";
  } else if (cluster.value(ready ? "recovering" : "accepting", false)) {
    out << text("model") << " is recovering, and requests wait: " << text("detail") << '\n';
  } else if (ready) {
    out << text("model") << " is ready, split by " << text("split") << ".\n"
        << cluster.at("running_requests") << " requests are running and "
        << cluster.at("waiting_requests") << " waiting";
    if (cluster.contains("used_context_tokens")) {
      out << "; " << cluster.at("used_context_tokens") << " of " << cluster.at("context_tokens")
          << " context tokens are in use";
    }
    out << ".\n";
    if (!text("detail").empty()) out << "Note: " << text("detail") << '\n';
  } else {
    out << text("model") << " is not ready: " << text("detail") << '\n';
  }
}

void print_models(std::ostream& out, const Json& models) {
  std::vector<std::vector<std::string>> rows = {
      {"MODEL", "FOR", "STATE", "MEMORY", "RUNNING", "WAITING"}};
  std::string notes;
  for (const Json& model : models) {
    const std::string name = model.at("id");
    const std::string state = model.at("status");
    const std::string detail = model.at("detail");
    const double bytes = model.at("planned_bytes");
    rows.push_back({name, model.at("purpose"), model.at("pinned") ? state + ", pinned" : state,
                    bytes > 0 ? size_text(bytes) : "-", model.at("running_requests").dump(),
                    model.at("waiting_requests").dump()});
    if (!detail.empty()) notes += concat(name, ": ", detail, '\n');
  }
  print_table(out, rows);
  out << notes << '\n';
}

void print_prediction(std::ostream& out, const Json& predicted) {
  const double decode = predicted.at("decode_tokens_per_second");
  const double drafted = predicted.at("drafted_tokens_per_second");
  if (decode == 0) return;
  out << "Predicted for one request: prefill "
      << decimal(predicted.at("prefill_tokens_per_second"), 1) << " and decode "
      << decimal(decode, 1) << " tokens/s"
      << (drafted > decode ? concat(", or ", decimal(drafted, 1), " with drafts") : "") << ".\n";
}

void print_workers(std::ostream& out, const Json& workers, const std::optional<Rates>& rates) {
  std::vector<std::vector<std::string>> rows = {
      {"WORKER", "STATE", "DEVICE", "LAYERS", "EXPERTS", "MEMORY", "STEPS", "BUSY"}};
  for (const Json& worker : workers) rows.push_back(worker_row(worker, rates));
  print_table(out, rows);
  for (const Json& worker : workers) {
    const std::string address = worker.at("address");
    const std::string detail = worker.at("detail");
    if (!detail.empty()) out << address << ": " << detail << '\n';
    if (const double table = worker.value("table_bytes", 0.0); table > 0) {
      out << address << " also reads " << size_text(table) << " of the n-gram table from disk.\n";
    }
  }
}

}  // namespace

std::optional<std::string> status_report(const StatusSample& now, const StatusSample* earlier) {
  try {
    const Json cluster = Json::parse(now.json);
    std::optional<Rates> rates;
    if (earlier != nullptr) {
      rates.emplace(Rates{Json::parse(earlier->json), now.seconds - earlier->seconds});
      if (rates->earlier.at("model") != cluster.at("model")) rates.reset();
    }
    std::ostringstream out;
    if (cluster.value("models", Json::array()).size() > 1) print_models(out, cluster.at("models"));
    print_state(out, cluster);
    if (const double cached = cluster.value("cached_tokens", 0.0); cached > 0) {
      out << "The cache has served "
          << percent(cached / (cached + cluster.value("prompt_tokens", 0.0)))
          << " of all prompt tokens.\n";
    }
    if (cluster.contains("predicted")) print_prediction(out, cluster.at("predicted"));
    if (!cluster.value("shows_usage", true)) {
      out << "The server has several keys, and shows its usage only to a --monitor-key.\n";
    } else if (rates) {
      out << "It generates " << decimal(rates->tokens(cluster, "generated_tokens"), 1)
          << " tokens/s, and reads prompts at "
          << decimal(rates->tokens(cluster, "prompt_tokens"), 1) << " tokens/s.\n";
    }
    out << '\n';
    print_workers(out, cluster.at("workers"), rates);
    return printable(out.str());
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

}  // namespace shoal::cli
