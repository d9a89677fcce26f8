#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "coordinator/cluster/status.h"
#include "coordinator/gateway/api/reply.h"
#include "coordinator/gateway/telemetry/reports.h"

namespace shoal::gateway {

inline constexpr const char* kMetricsContentType = "text/plain; version=0.0.4";

// This process's use of its machine, in Prometheus's text format.
std::string process_metrics();

// What /metrics shows. Times are in seconds. Any thread may call.
class Metrics {
 public:
  Metrics();
  ~Metrics();

  void refused(unsigned status);
  void left_queue(double since_arrival);
  void prefilled(uint32_t prompt_tokens, uint32_t cached_tokens);
  void first_token(double since_arrival);
  void next_token(double since_previous);
  void drafted(uint32_t tokens, uint32_t accepted);
  void ended(Outcome outcome, double since_arrival);

  TokenTotals token_totals() const;

  // The figures of the requests, the cluster and this process, in Prometheus's text format.
  // Without `with_usage`, only the cluster's state, which does not follow from what was asked.
  std::string text(const ClusterStatus& cluster, const MemoryBudget& memory, bool with_usage) const;

 private:
  struct Instruments;
  std::unique_ptr<Instruments> instruments_;
};

}  // namespace shoal::gateway
