#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "coordinator/cluster/status.h"
#include "coordinator/gateway/api/reply.h"
#include "coordinator/gateway/telemetry/reports.h"

namespace shoal::gateway {

inline constexpr const char* kMetricsContentType = "text/plain; version=0.0.4";

// This process's use of its machine, in Prometheus's text format.
std::string process_metrics();

// What one model's requests come to. Times are in seconds. Any thread may call.
class ReplyMetrics {
 public:
  ReplyMetrics();
  ~ReplyMetrics();

  void left_queue(double since_arrival);
  void prefilled(uint32_t prompt_tokens, uint32_t cached_tokens);
  void first_token(double since_arrival);
  void next_token(double since_previous);
  void drafted(uint32_t tokens, uint32_t accepted);
  void ended(Outcome outcome, double since_arrival);

  TokenTotals token_totals() const;

 private:
  friend class Metrics;
  struct Instruments;
  std::unique_ptr<Instruments> instruments_;
};

// What /metrics shows. For the server's thread.
class Metrics {
 public:
  Metrics();
  ~Metrics();

  void refused(unsigned status);
  // Of the model at that place in the catalog.
  ReplyMetrics& of_model(size_t index) const;

  // The figures of the requests, the models and this process, in Prometheus's text format. Where
  // there are several models, a label tells them apart. Without `with_usage`, it has only their
  // state, which does not follow from what was asked.
  std::string text(std::span<const ModelState> models, const MemoryBudget& memory,
                   bool with_usage) const;

 private:
  struct Instruments;
  std::unique_ptr<Instruments> instruments_;
};

}  // namespace shoal::gateway
