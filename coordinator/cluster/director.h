#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "coordinator/cluster/deployment.h"
#include "coordinator/cluster/roster.h"
#include "coordinator/cluster/survey.h"

namespace shoal::cluster {

// Keeps the model deployed on whatever workers there are: decides when to measure, when to plan,
// when an epoch is over, and when a draining worker may go. Only the loop's thread may call.
class Director {
 public:
  using OnResult = std::function<void(uint64_t epoch, v1::StepResult&)>;

  // All that it knows of requests.
  struct Activity {
    bool steps = false;             // whether any are in flight
    uint32_t longest_sequence = 0;  // zero if there is no request
  };

  // All arguments but the last must outlive it. Throws as Roster does.
  Director(EventLoop& loop, const gguf::File& file, const ModelLayout& layout,
           const ClusterOptions& options, OnResult on_result);

  // Call after every event, and by the time that it returns.
  Clock::time_point update(Activity activity);

  // Null unless a plan is loaded and warm. Valid until the next `update`.
  Deployment* running();
  // Whether steps should be held back, so that a newcomer can be measured in quiet.
  bool wants_quiet() const { return wants_quiet_; }
  // Since when no plan has run, if none can and nothing is under way to change that.
  std::optional<Clock::time_point> stalled_since() const;
  // Whether it has given up, which it does only before the first plan runs.
  bool failed() const { return failed_; }
  // What it is waiting for, or what went wrong.
  const std::string& detail() const { return detail_; }
  // The fault that ended the last epoch; empty if none did, and once another runs.
  const std::string& outage() const { return outage_; }

  // Fills in all but what the scheduler knows.
  void describe_in(ClusterStatus& status) const;
  // The latest to have run; null until one has.
  const std::shared_ptr<const Placement>& placement() const { return placement_; }
  const std::string& listen_address() const { return roster_.listen_address(); }

 private:
  void receive(RemoteWorker& worker, v1::Report& report);
  void watch_deployment();
  bool release_leavers();
  Clock::time_point survey_and_plan();
  Clock::time_point await_returns(const RemoteWorkers& workers);
  Clock::time_point plan_when_due(const RemoteWorkers& workers);
  void plan(const RemoteWorkers& workers);
  bool would_cut_short(uint32_t context_tokens) const;
  void wait_for(const std::string& what);

  const ClusterOptions& options_;
  OnResult on_result_;
  PlanOptions plan_options_;  // with the expert picks so far
  std::shared_ptr<const ExpertPicks> published_picks_;
  WeightSender weights_;
  Deployment::Context context_;
  Roster roster_;
  Survey survey_;
  std::optional<Deployment> deployment_;

  Activity activity_;  // as of the last update
  uint64_t epochs_ = 0;
  uint64_t running_epoch_ = 0;  // the latest to have run
  std::shared_ptr<const Placement> placement_;
  RemoteWorkers placed_on_;  // the workers that it describes
  RemoteWorkers planned_for_;
  std::string misfit_;              // why there is no plan for those
  uint32_t put_off_context_ = 0;    // of their plan, if it waits for a long request to end
  std::set<uint64_t> let_down_by_;  // the ids of workers that could not do their part
  std::optional<Clock::time_point> gathered_at_;
  Clock::time_point next_plan_;
  std::optional<Clock::time_point> down_since_ = Clock::now();
  bool unable_ = true;  // no plan has run yet, or a recovery has proved impossible for now
  uint64_t recoveries_ = 0;
  unsigned troubles_ = 0;  // since a plan last ran
  std::string outage_;
  std::string detail_;
  bool wants_quiet_ = false;
  bool failed_ = false;
};

}  // namespace shoal::cluster
