#include "coordinator/gateway/telemetry/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>
#include <sys/resource.h>

#include <algorithm>
#include <iterator>

#include "coordinator/gateway/telemetry/reports.h"

namespace shoal::gateway {
namespace {

using prometheus::Counter;
using prometheus::Family;
using prometheus::Histogram;
using prometheus::Registry;
using Labels = std::map<std::string, std::string>;

Family<Counter>& counters(Registry& registry, const std::string& name, const std::string& help) {
  return prometheus::BuildCounter().Name("shoal_" + name + "_total").Help(help).Register(registry);
}

Family<Histogram>& histograms(Registry& registry, const std::string& name,
                              const std::string& help) {
  return prometheus::BuildHistogram()
      .Name("shoal_" + name + "_seconds")
      .Help(help)
      .Register(registry);
}

using Families = std::vector<prometheus::MetricFamily>;

std::string text_of(const Families& families) {
  return prometheus::TextSerializer().Serialize(families);
}

// A family may come only once in the text. With a `model`, the added series have that as a label.
void merge(Families more, Families& all, const std::string& model = "") {
  for (prometheus::MetricFamily& family : more) {
    for (prometheus::ClientMetric& series : family.metric) {
      if (!model.empty()) series.label.push_back({"model", model});
    }
    const auto known = std::ranges::find(all, family.name, &prometheus::MetricFamily::name);
    if (known == all.end()) {
      all.push_back(std::move(family));
    } else {
      std::ranges::move(family.metric, std::back_inserter(known->metric));
    }
  }
}

// From a fast token's time to a long prompt's.
Histogram& seconds(Registry& registry, const std::string& name, const std::string& help) {
  const Histogram::BucketBoundaries bounds = {
      0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600};
  return histograms(registry, name, help).Add({}, bounds);
}

// Figures that are kept elsewhere, copied for one scrape. Workers that have left then leave no
// series behind.
class Snapshot {
 public:
  template <typename Number>
  void gauge(const std::string& name, const char* help, Number value, const Labels& labels = {}) {
    auto& family = prometheus::BuildGauge().Name("shoal_" + name).Help(help).Register(registry_);
    family.Add(labels).Set(static_cast<double>(value));
  }

  template <typename Number>
  void total(const std::string& name, const char* help, Number value, const Labels& labels = {}) {
    counters(registry_, name, help).Add(labels).Increment(static_cast<double>(value));
  }

  void histogram(const std::string& name, const char* help, const StepTimes& times,
                 const Labels& labels) {
    const Histogram::BucketBoundaries bounds(times.kBounds.begin(), times.kBounds.end());
    histograms(registry_, name, help)
        .Add(labels, bounds)
        .ObserveMultiple({times.counts.begin(), times.counts.end()}, times.total_seconds);
  }

  Families families() const { return registry_.Collect(); }

 private:
  Registry registry_;
};

Labels with(Labels labels, const char* name, const std::string& value) {
  labels.emplace(name, value);
  return labels;
}

void add_share(Snapshot& out, const WorkerStatus& worker, const Labels& who) {
  out.gauge("worker_info", "Always one; names its device", 1, with(who, "device", worker.device));
  for (size_t state = 0; state < kWorkerStateNames.size(); ++state) {
    out.gauge("worker_state", "One for the state that the worker is in",
              state == static_cast<size_t>(worker.state),
              with(who, "state", kWorkerStateNames[state]));
  }
  out.gauge("worker_progress_ratio", "How far it is in receiving or loading", worker.progress, who);
  out.gauge("worker_memory_bytes", "The memory that it may use", worker.memory_bytes, who);
  for (const auto& [use, bytes] : footprint_parts(worker.footprint)) {
    out.gauge("worker_planned_bytes", "The memory that the plan takes", bytes,
              with(who, "use", use));
  }
  out.gauge("worker_layers", "Layers owned", worker.share.end_layer - worker.share.first_layer,
            who);
  out.total("worker_loads", "Times that it has loaded a share", worker.loads, who);
}

void add_work(Snapshot& out, const WorkerStatus& worker, const Labels& who) {
  out.total("worker_steps", "Steps run", worker.steps, who);
  out.histogram("worker_step", "A step, with its waits for expert hosts and partners",
                worker.step_times, who);
  out.total("worker_busy_seconds", "Time spent computing", worker.busy_seconds, who);
  out.total("worker_expert_picks", "Times that a router picked an expert held here",
            worker.expert_picks, who);
  size_t experts = 0;
  for (const auto& [layer, held] : worker.share.experts) experts += held.size();
  out.gauge("worker_experts", "Routed experts held, over all layers", experts, who);
  out.gauge("worker_peak_resident_bytes", "The most memory that its process has held",
            worker.peak_resident_bytes, who);
  for (const auto& [direction, bytes] :
       {std::pair{"sent", worker.sent_bytes}, std::pair{"received", worker.received_bytes}}) {
    out.total("worker_link_bytes", "Steps, activations and sums", bytes,
              with(who, "direction", direction));
  }
}

void add_links(Snapshot& out, const WorkerStatus& worker, const Labels& who) {
  out.total("worker_received_weight_bytes", "Weights received from the coordinator",
            worker.received_weight_bytes, who);
  for (const LinkStatus& link : worker.links) {
    const Labels ends = with(who, "peer", link.peer.empty() ? "coordinator" : link.peer);
    out.gauge("worker_link_round_trip_seconds", "As measured when the worker joined",
              link.round_trip_seconds, ends);
    out.gauge("worker_link_capacity_bytes_per_second", "As measured when the worker joined",
              link.bytes_per_second, ends);
  }
}

Families state_metrics(const ClusterStatus& cluster) {
  Snapshot out;
  for (size_t state = 0; state < kPresenceNames.size(); ++state) {
    out.gauge("model_state", "One for the state that the model is in",
              state == static_cast<size_t>(cluster.presence),
              {{"state", kPresenceNames.at(state)}});
  }
  out.gauge("waiting_requests", "Requests in the queue", cluster.waiting_requests);
  // Nothing is wrong with a model that is not wanted, so no alert should find it unready.
  if (cluster.presence == Presence::kUnloaded) return out.families();
  out.gauge("ready", "Whether the model can answer", cluster.ready);
  out.gauge("accepting", "Whether requests are taken, if only to wait", cluster.accepting);
  out.gauge("plan_epoch", "The number of the current plan", cluster.epoch);
  out.gauge("recovering", "Whether requests wait for a plan after a fault", cluster.recovering);
  out.total("recoveries", "Faults that the cluster has recovered from", cluster.recoveries);
  out.gauge("running_requests", "Requests in the batch", cluster.running_requests);
  out.gauge("context_tokens", "The most tokens that one sequence can hold", cluster.context_tokens);
  out.gauge("full_context_tokens", "The same with no worker missing", cluster.full_context_tokens);
  out.gauge("context_pool_tokens", "Context tokens that all sequences share", cluster.pool_tokens);
  out.gauge("snapshots", "Recurrent states that there is room to keep", cluster.snapshots);
  for (const WorkerStatus& worker : cluster.workers) {
    const Labels who = {{"worker", worker.address}};
    add_share(out, worker, who);
    add_links(out, worker, who);
  }
  return out.families();
}

Families memory_metrics(const MemoryBudget& memory) {
  Snapshot out;
  out.gauge("request_memory_bytes", "The memory that all requests share", memory.limit());
  out.gauge("used_request_memory_bytes", "How much of that they have claimed", memory.claimed());
  return out.families();
}

Families usage_metrics(const ClusterStatus& cluster) {
  Snapshot out;
  out.gauge("used_context_tokens", "Context tokens in use", cluster.used_context_tokens);
  out.gauge("cached_context_tokens", "Context tokens kept for reuse, and not in use",
            cluster.cached_context_tokens);
  out.gauge("used_snapshots", "Recurrent states kept for reuse", cluster.used_snapshots);
  out.total("preemptions", "Requests set aside because the context was full", cluster.preemptions);
  for (const WorkerStatus& worker : cluster.workers) {
    add_work(out, worker, {{"worker", worker.address}});
  }
  return out.families();
}

double seconds_of(const timeval& time) {
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_usec) / 1e6;
}

}  // namespace

std::string process_metrics() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  Snapshot out;
  out.total("process_cpu_seconds", "Processor time, over all threads",
            seconds_of(usage.ru_utime) + seconds_of(usage.ru_stime));
  out.total("process_major_page_faults", "Times that it waited for a page from disk or swap",
            usage.ru_majflt);
  out.gauge("process_peak_resident_bytes", "The most memory that it has held",
            usage.ru_maxrss * 1024);
  return text_of(out.families());
}

struct ReplyMetrics::Instruments {
  Registry registry;
  Family<Counter>& requests = counters(registry, "requests", "Generations, by how they ended");
  Counter& prompt_tokens =
      counters(registry, "prompt_tokens", "Prompt tokens, cached ones included").Add({});
  Counter& cached_tokens =
      counters(registry, "cached_prompt_tokens", "Prompt tokens that were not computed again")
          .Add({});
  Counter& draft_tokens = counters(registry, "draft_tokens", "Tokens drafted").Add({});
  Counter& accepted_draft_tokens =
      counters(registry, "accepted_draft_tokens", "Drafted tokens that proved right").Add({});
  Counter& generated_tokens = counters(registry, "generated_tokens", "Tokens generated").Add({});
  Histogram& queue = seconds(registry, "queue_time", "From arrival to joining the batch");
  Histogram& first_token = seconds(registry, "time_to_first_token", "From arrival to a token");
  Histogram& between_tokens = seconds(registry, "time_between_tokens", "From a token to the next");
  Histogram& duration = seconds(registry, "request_duration", "From arrival to the end");
};

ReplyMetrics::ReplyMetrics() : instruments_(std::make_unique<Instruments>()) {
  // A rate misses the first event of a series that did not start at zero.
  for (const char* outcome : kOutcomeNames) instruments_->requests.Add({{"outcome", outcome}});
}

ReplyMetrics::~ReplyMetrics() = default;

void ReplyMetrics::left_queue(double since_arrival) { instruments_->queue.Observe(since_arrival); }

void ReplyMetrics::prefilled(uint32_t prompt_tokens, uint32_t cached_tokens) {
  instruments_->prompt_tokens.Increment(prompt_tokens);
  instruments_->cached_tokens.Increment(cached_tokens);
}

void ReplyMetrics::first_token(double since_arrival) {
  instruments_->generated_tokens.Increment();
  instruments_->first_token.Observe(since_arrival);
}

void ReplyMetrics::next_token(double since_previous) {
  instruments_->generated_tokens.Increment();
  instruments_->between_tokens.Observe(since_previous);
}

void ReplyMetrics::drafted(uint32_t tokens, uint32_t accepted) {
  instruments_->draft_tokens.Increment(tokens);
  instruments_->accepted_draft_tokens.Increment(accepted);
}

void ReplyMetrics::ended(Outcome outcome, double since_arrival) {
  instruments_->requests.Add({{"outcome", outcome_name(outcome)}}).Increment();
  instruments_->duration.Observe(since_arrival);
}

TokenTotals ReplyMetrics::token_totals() const {
  const auto cached = static_cast<uint64_t>(instruments_->cached_tokens.Value());
  return {.prompt = static_cast<uint64_t>(instruments_->prompt_tokens.Value()) - cached,
          .cached = cached,
          .generated = static_cast<uint64_t>(instruments_->generated_tokens.Value())};
}

struct Metrics::Instruments {
  Registry registry;
  Family<Counter>& refused =
      counters(registry, "refused_requests", "Requests answered with an error before generating");
  std::map<size_t, ReplyMetrics> models;
};

Metrics::Metrics() : instruments_(std::make_unique<Instruments>()) {
  for (const char* status : {"400", "401", "429", "503"})
    instruments_->refused.Add({{"status", status}});
}

Metrics::~Metrics() = default;

void Metrics::refused(unsigned status) {
  instruments_->refused.Add({{"status", std::to_string(status)}}).Increment();
}

ReplyMetrics& Metrics::of_model(size_t index) const { return instruments_->models[index]; }

std::string Metrics::text(std::span<const ModelState> models, const MemoryBudget& memory,
                          bool with_usage) const {
  Families all;
  for (size_t index = 0; index < models.size(); ++index) {
    const std::string label = models.size() > 1 ? models[index].facts->name : "";
    merge(state_metrics(models[index].status), all, label);
    if (!with_usage) continue;
    merge(of_model(index).instruments_->registry.Collect(), all, label);
    merge(usage_metrics(models[index].status), all, label);
  }
  if (!with_usage) return text_of(all);
  merge(instruments_->registry.Collect(), all);
  merge(memory_metrics(memory), all);
  return text_of(all) + process_metrics();
}

}  // namespace shoal::gateway
