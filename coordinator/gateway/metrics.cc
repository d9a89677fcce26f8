#include "coordinator/gateway/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "coordinator/gateway/reports.h"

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

// From a fast token's time to a long prompt's.
Histogram& seconds(Registry& registry, const std::string& name, const std::string& help) {
  const Histogram::BucketBoundaries bounds = {
      0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600};
  auto family = prometheus::BuildHistogram().Name("shoal_" + name + "_seconds").Help(help);
  return family.Register(registry).Add({}, bounds);
}

// The cluster keeps its own totals, so each scrape copies them into a fresh registry. Workers that
// have left then leave no series behind.
class Snapshot {
 public:
  explicit Snapshot(const ClusterStatus& cluster) {
    gauge("ready", "Whether the model can answer", cluster.ready);
    gauge("plan_epoch", "The number of the current plan", cluster.epoch);
    gauge("running_requests", "Requests in the batch", cluster.running_requests);
    gauge("waiting_requests", "Requests in the queue", cluster.waiting_requests);
    gauge("context_tokens", "The most tokens that one sequence can hold", cluster.context_tokens);
    gauge("used_context_tokens", "Context tokens in use", cluster.used_context_tokens);
    total("preemptions", "Requests set aside because the context was full", cluster.preemptions);
    for (const WorkerStatus& worker : cluster.workers) add_worker(worker);
  }

  const Registry& registry() const { return registry_; }

 private:
  void add_worker(const WorkerStatus& worker) {
    const Labels who = {{"worker", worker.address}};
    const auto with = [&](const char* label, const char* value) {
      return Labels{*who.begin(), {label, value}};
    };
    for (size_t state = 0; state < kWorkerStateNames.size(); ++state) {
      gauge("worker_state", "One for the state that the worker is in",
            state == static_cast<size_t>(worker.state), with("state", kWorkerStateNames[state]));
    }
    gauge("worker_memory_bytes", "The memory that it may use", worker.memory_bytes, who);
    gauge("worker_peak_resident_bytes", "The most memory that its process has held",
          worker.peak_resident_bytes, who);
    for (const auto& [use, bytes] : footprint_parts(worker.footprint)) {
      gauge("worker_planned_bytes", "The memory that the plan takes", bytes, with("use", use));
    }
    size_t experts = 0;
    for (const auto& [layer, held] : worker.share.experts) experts += held.size();
    gauge("worker_layers", "Layers owned", worker.share.end_layer - worker.share.first_layer, who);
    gauge("worker_experts", "Routed experts held, over all layers", experts, who);
    total("worker_loads", "Times that it has loaded a share", worker.loads, who);
    total("worker_steps", "Steps run", worker.steps, who);
    total("worker_busy_seconds", "Time spent computing", worker.busy_seconds, who);
    total("worker_expert_picks", "Times that a router picked an expert held here",
          worker.expert_picks, who);
    total("worker_received_weight_bytes", "Weights received from the coordinator",
          worker.received_weight_bytes, who);
  }

  template <typename Number>
  void gauge(const std::string& name, const char* help, Number value, const Labels& labels = {}) {
    auto& family = prometheus::BuildGauge().Name("shoal_" + name).Help(help).Register(registry_);
    family.Add(labels).Set(static_cast<double>(value));
  }

  template <typename Number>
  void total(const std::string& name, const char* help, Number value, const Labels& labels = {}) {
    counters(registry_, name, help).Add(labels).Increment(static_cast<double>(value));
  }

  Registry registry_;
};

}  // namespace

struct Metrics::Instruments {
  Registry registry;
  Family<Counter>& requests = counters(registry, "requests", "Generations, by how they ended");
  Family<Counter>& refused =
      counters(registry, "refused_requests", "Requests answered with an error before generating");
  Counter& prompt_tokens = counters(registry, "prompt_tokens", "Prompt tokens processed").Add({});
  Counter& generated_tokens = counters(registry, "generated_tokens", "Tokens generated").Add({});
  Histogram& queue = seconds(registry, "queue_time", "From arrival to joining the batch");
  Histogram& first_token = seconds(registry, "time_to_first_token", "From arrival to a token");
  Histogram& between_tokens = seconds(registry, "time_between_tokens", "From a token to the next");
  Histogram& duration = seconds(registry, "request_duration", "From arrival to the end");
};

Metrics::Metrics() : instruments_(std::make_unique<Instruments>()) {
  // A rate misses the first event of a series that did not start at zero.
  for (const char* outcome : kOutcomeNames) instruments_->requests.Add({{"outcome", outcome}});
}

Metrics::~Metrics() = default;

void Metrics::refused(unsigned status) {
  instruments_->refused.Add({{"status", std::to_string(status)}}).Increment();
}

void Metrics::left_queue(double since_arrival) { instruments_->queue.Observe(since_arrival); }

void Metrics::first_token(uint32_t prompt_tokens, double since_arrival) {
  instruments_->prompt_tokens.Increment(prompt_tokens);
  instruments_->generated_tokens.Increment();
  instruments_->first_token.Observe(since_arrival);
}

void Metrics::next_token(double since_previous) {
  instruments_->generated_tokens.Increment();
  instruments_->between_tokens.Observe(since_previous);
}

void Metrics::ended(Outcome outcome, double since_arrival) {
  instruments_->requests.Add({{"outcome", outcome_name(outcome)}}).Increment();
  instruments_->duration.Observe(since_arrival);
}

std::string Metrics::text(const ClusterStatus& cluster) const {
  const prometheus::TextSerializer serializer;
  return serializer.Serialize(instruments_->registry.Collect()) +
         serializer.Serialize(Snapshot(cluster).registry().Collect());
}

}  // namespace shoal::gateway
