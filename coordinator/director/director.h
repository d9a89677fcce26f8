// Keeps the model running on whatever workers there are, as a state machine with no threads, clocks
// or sockets. docs/cluster.md gives its rules.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/director/chooser.h"
#include "coordinator/director/context_promise.h"
#include "coordinator/director/context_waits.h"
#include "coordinator/director/crew.h"
#include "coordinator/director/messages.h"
#include "coordinator/director/pace_watch.h"
#include "coordinator/director/patience.h"
#include "coordinator/director/replanner.h"
#include "coordinator/planner/cost_learner.h"
#include "coordinator/scheduler/scheduler.h"

namespace shoal::director {

// Decides which plan runs and when, begins and ends the scheduler's epochs, and fails the requests
// that have waited too long. In each turn: `advance_to` the time, tell it what has happened, call
// `decide`, and bring the workers into line with `deployed`, `staged` and `take_orders`. One thread
// at a time may call.
//
//   kGathering ◀──▶ kLoading ──▶ kServing ◀──▶ kStaging ──▶ kLoading
//
// Once a plan has run, a fault leads from any of the last three to kRecovering, and that to
// kLoading. Before then, one that cannot pass leads to kFailed.
class Director {
 public:
  enum class State : uint8_t {
    kGathering,   // no plan has run yet, and none is loading
    kLoading,     // a plan's workers are getting and loading their weights
    kServing,     // a plan runs
    kStaging,     // a plan runs, while the weights for the next are delivered
    kRecovering,  // a fault has ended the last plan, and none is loading
    kFailed,      // until it is woken, which happens only before a plan has run
  };

  // All arguments but the last must outlive it. The expert picks in `plan` may grow meanwhile.
  Director(const ModelLayout& layout, const PlanOptions& plan, const FaultOptions& faults,
           Scheduler& scheduler, Time now);

  void advance_to(Time now);

  // ---- What happens to workers. Those with a lower rank come first in a plan.
  void connected(const std::string& address, uint64_t rank, uint64_t process);
  // A worker still holds its share of a plan that an earlier coordinator made.
  void recall(PlanBasis basis);
  void measured(WorkerProfile profile);
  void leaving(const std::string& address);
  // If it was `dismissed`, it will not be back soon.
  void lost(const std::string& address, const std::string& cause, bool dismissed);
  void worked(const std::string& address, uint64_t last_step, double seconds);
  // The answer to Order::kMeasurePace: the part of its usual speed that it has.
  void paced(const std::string& address, double fraction);

  // ---- What happens to attempts. News of one that is over is ignored.
  // Its weights are delivered, if it is the staged one; or it is loaded and warm.
  void succeeded(uint64_t epoch);
  void failed(uint64_t epoch, const Setback& setback);
  void sent(const Step& step);
  void answered(uint64_t epoch, uint64_t step, const StepTiming& timing);

  // ---- Sharing the workers with other models. A Residency calls these.

  void set_neighbours(Neighbours neighbours);
  // The most that the model may be holding, or be about to.
  const Claims& claims() const { return claims_; }
  // Whether it waits for other models to make room.
  bool is_crowded() const { return is_crowded_; }
  // Whether it would if they held only this.
  bool is_crowded_by(const Claims& taken) const;
  // Ends any epoch, frees the workers' memory, and makes no plan until `wake`. Open requests wait.
  void rest();
  // It starts afresh if it had failed or given up. If it has never run and does not fit, only a
  // patient one waits for workers that it has never seen.
  void wake(bool is_patient);
  bool is_running() const { return state_ == State::kServing || state_ == State::kStaging; }
  // Whether its requests are failed, and do not wait.
  bool has_given_up() const;

  // Returns the time by which it wants another turn.
  Time decide(const Absence& absence);

  // The plan that the workers should hold, and the one whose weights they should get meanwhile.
  Attempt deployed() const;
  Attempt staged() const;
  std::vector<Order> take_orders();
  // Steps and measurements would disturb each other, so at most one of these is true.
  bool may_step() const;
  bool may_measure() const;

  State state() const { return state_; }
  const Crew& crew() const { return crew_; }
  // The latest that has run.
  Attempt served() const { return {served_.epoch, served_.proposal.placement}; }
  // What its steps have taught; null until there is one.
  std::shared_ptr<const Lessons> lessons() const {
    return learner_ ? learner_->lessons() : nullptr;
  }
  Outlook outlook() const;

 private:
  struct Run {
    uint64_t epoch = 0;
    Proposal proposal;

    const Placement& placement() const { return *proposal.placement; }
  };

  // Why requests wait, from a fault until a plan runs again.
  struct Outage {
    std::string fault;                    // empty if the model was only unloaded
    std::string misfit;                   // why there is no plan for the workers that are here
    std::map<std::string, Time> awaited;  // lost workers, until the end of their grace
    Time resume_at;                       // nothing is planned before this
    bool unable = false;                  // the workers that are here have proved too few
    unsigned late_failures = 0;           // of attempts, after the wait was up
    bool given_up = false;
  };

  bool learn_from(const Setback& setback, const Placement& placement);
  void set_slowdown(const std::string& address, double slowdown);
  void stop_staging();
  // No request is suspected of a fault that was `announced`.
  void end_epoch(const std::string& fault, bool announced = false);

  // With no plan running.
  void seek_plan(const Absence& absence);
  std::string name_missing(const Absence& absence) const;
  bool has_gathered(const Absence& absence);
  void adopt_recalled_lessons();
  std::optional<Proposal> propose();
  std::optional<Proposal> plan_in_place() const;
  void begin_loading();
  void serve();
  void give_up();
  void wait_for(const std::string& what);

  // With one.
  void improve_plan(const Absence& absence);
  void consider_change(const Choice& choice);
  Verdict judge(const Proposal& next) const;
  bool put_off_if_too_small(const Placement& next);
  void measure_paces();

  // Either way.
  Replanner::Demand demand() const;
  std::optional<Choice> replan();
  void claim(const Placement& placement);
  void claim_only(const Placement& placement);
  uint32_t wanted_context() const;
  uint32_t awaited_context() const;
  bool awaits_context() const;
  void end_probations(Patience* needed);
  void release_leavers();
  void send_away(Order::Kind kind, const std::string& address, const std::string& cause);
  std::string name_lack(const Absence& absence) const;
  void report(std::string detail);
  bool is_due(Time time);

  bool has_served() const { return served_.epoch != 0; }
  uint32_t longest_sequence() const { return scheduler_.stats().longest_sequence; }

  const ModelLayout& layout_;
  const FaultOptions& faults_;
  const Split split_;
  Scheduler& scheduler_;
  Chooser chooser_;
  Crew crew_;

  State state_ = State::kGathering;
  Time now_;
  Time next_turn_ = kNever;
  uint64_t epochs_ = 0;
  Run served_;                          // runs still, in kServing and kStaging
  Run next_;                            // is loading or staged, or was the last to be
  std::optional<PaceWatch> pace_;       // while a plan runs
  std::optional<CostLearner> learner_;  // of the latest that has run
  std::optional<Outage> outage_ = Outage{.unable = true};
  Patience for_a_plan_;
  ContextWaits for_context_;
  ContextPromise context_;
  Replanner replanner_;
  bool outgrown_ = false;              // whether a request waited for more context at the last turn
  std::optional<PlanBasis> recalled_;  // until the first plan
  Time gathered_at_ = kNever;          // when the first plan stops waiting for absent workers

  Claims claims_;
  Claims pinned_;  // by other models
  bool is_patient_ = true;
  bool is_resting_ = false;
  bool is_crowded_ = false;
  uint64_t recoveries_ = 0;
  std::string detail_;
  std::vector<Order> orders_;
};

}  // namespace shoal::director
