#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "coordinator/cluster/commons.h"
#include "coordinator/cluster/deployment.h"
#include "coordinator/cluster/roster.h"
#include "coordinator/cluster/staging.h"
#include "coordinator/cluster/survey.h"
#include "coordinator/director/director.h"

namespace shoal::cluster {

// The real workers under a director: tells it what becomes of them, and carries out what it
// decides. It decides nothing itself. Only the loop's thread may call.
class Fleet {
 public:
  using OnResult = std::function<void(uint64_t epoch, v1::StepResult&)>;

  // All arguments but the last must outlive it. Throws an Error if the file cannot be read.
  Fleet(Commons& commons, const gguf::File& file, const ModelLayout& layout,
        const ModelOptions& options, Scheduler& scheduler, OnResult on_result);

  // Call after every event, and by the time that it returns.
  Clock::time_point update();

  director::Director& director() { return director_; }
  // While the director allows steps.
  void send(const Step& step);
  // Brings the workers' totals, and the expert picks, up to date in a moment.
  void ask_for_usage();

  // Fills in all but what the scheduler knows.
  void describe_in(ClusterStatus& status) const;

 private:
  void receive(RemoteWorker& worker, v1::Report& report);
  bool report_sessions();
  void report_attempts();
  void carry_out(const director::Order& order);
  void follow_attempts();
  Clock::time_point survey();
  bool is_in(const RemoteWorker& worker, director::Member::State state) const;

  OnResult on_result_;
  PlanOptions plan_options_;  // with the expert picks so far
  std::shared_ptr<const ExpertPicks> published_picks_;
  director::Director director_;
  WeightSender weights_;
  const Transfer::Context context_;
  const Directory& directory_;
  Roster roster_;
  Survey& survey_;
  Sessions sessions_;  // that the director has been told of
  std::optional<Deployment> deployment_;
  std::optional<Staging> staging_;
  Clock::time_point last_step_sent_;
};

}  // namespace shoal::cluster
