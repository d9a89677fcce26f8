#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/cluster/transfer.h"
#include "coordinator/planner/planner.h"
#include "coordinator/scheduler/step.h"

namespace shoal::cluster {

// A plan at work, for one epoch. Each worker frees what it no longer needs, gets its weights and
// loads them; a warm-up step then tries every stage; and from then on it is running. Only the
// loop's thread may call.
class Deployment {
 public:
  // `expert_picks` is added to as workers report.
  Deployment(const Transfer::Context& context, ExpertPicks& expert_picks,
             const director::Attempt& attempt, const Sessions& sessions);
  ~Deployment();

  uint64_t epoch() const { return epoch_; }
  bool running() const { return phase_ == Phase::kRunning; }
  // The first that a worker has met. The loss of one is not among them.
  const std::optional<director::Setback>& setback() const { return setback_; }

  // While it is running. The results come to whoever handles the workers' reports.
  void send(const Step& step);
  // Brings the workers' totals, and the expert picks, up to date in a moment.
  void ask_for_usage();

  // For handlers. Ignores what is not about this epoch.
  void receive(RemoteWorker& worker, const v1::Report& report);

 private:
  enum class Phase : uint8_t { kLoading, kWarmingUp, kDiscountingWarmUp, kRunning };

  // A worker that the plan uses.
  struct Member {
    std::shared_ptr<RemoteWorker> worker;
    size_t index = 0;   // in the plan
    bool done = false;  // with this phase
    std::unique_ptr<Transfer> transfer;
  };

  const Plan& plan() const { return placement_->plan; }
  const std::string& address_of(size_t index) const { return placement_->workers[index].name; }
  Member* find(const RemoteWorker& worker);
  void deliver(Member& member);
  void load(Member& member, const std::string& ticket);
  void finish_phase(Member& member);
  void warm_up();
  void count(Member& member, const v1::Usage& usage);
  void give_up(const Member& member, director::Setback::Kind kind, const std::string& cause);
  v1::Command command() const;

  const Transfer::Context context_;
  ExpertPicks& expert_picks_;
  const uint64_t epoch_;
  const std::shared_ptr<const Placement> placement_;
  Phase phase_ = Phase::kLoading;
  std::optional<director::Setback> setback_;
  std::shared_ptr<RemoteWorker> first_stage_;
  std::vector<Member> members_;
};

}  // namespace shoal::cluster
