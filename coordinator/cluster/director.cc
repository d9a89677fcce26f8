#include "coordinator/cluster/director.h"

#include <algorithm>

#include "proto/log.h"

namespace shoal::cluster {
namespace {

// One death shows on several streams; this lets them all be heard, and slows a repeating fault.
constexpr std::chrono::milliseconds kPauseAfterTrouble{200};
// So many troubles in a row each get the whole grace and recovery timeout, since a load may have
// used those up.
constexpr unsigned kTroublesWithPatience = 3;
constexpr Clock::time_point kNever = Clock::time_point::max();

}  // namespace

Director::Director(EventLoop& loop, const gguf::File& file, const ModelLayout& layout,
                   const ClusterOptions& options, OnResult on_result)
    : options_(options),
      on_result_(std::move(on_result)),
      plan_options_(options.plan),
      weights_(file, options.cache_dir),
      context_{loop, options.security, layout, weights_, plan_options_.expert_picks},
      roster_(loop, options,
              [this](RemoteWorker& worker, v1::Report& report) { receive(worker, report); }) {
  if (options.plan.drafts.source != DraftSource::kMtp) return;
  try {
    layout.require_mtp();
  } catch (const Error& error) {
    log_warning("--spec-type draft-mtp has no effect: ", error.what());
  }
}

void Director::receive(RemoteWorker& worker, v1::Report& report) {
  if (report.has_step_result() && running() != nullptr) {
    return on_result_(report.epoch(), *report.mutable_step_result());
  }
  survey_.receive(worker, report);
  if (deployment_) deployment_->receive(worker, report);
  if (!report.usage().picks().empty()) {
    published_picks_ = std::make_shared<const ExpertPicks>(plan_options_.expert_picks);
  }
}

Deployment* Director::running() {
  return deployment_ && deployment_->running() ? &*deployment_ : nullptr;
}

Clock::time_point Director::update(Activity activity) {
  activity_ = activity;
  release_leavers();
  if (deployment_) watch_deployment();
  if (failed_) return kNever;
  const Clock::time_point next = roster_.update();
  const Clock::time_point due = survey_and_plan();
  return release_leavers() ? Clock::now() : std::min(next, due);
}

// One that the plan uses stays until there is a plan without it or, if none fits, until the open
// requests have ended. A load is waited for only if there are such. Returns whether any went.
bool Director::release_leavers() {
  bool released = false;
  for (const auto& worker : roster_.leaving()) {
    const bool plan_is_due = running() && std::ranges::count(planned_for_, worker) > 0;
    const bool needed = plan_is_due || activity_.longest_sequence > 0;
    if (needed && deployment_ && deployment_->uses(*worker)) continue;
    worker->release();
    released = true;
  }
  return released;
}

Clock::time_point Director::survey_and_plan() {
  RemoteWorkers workers = roster_.connected();
  Clock::time_point due = kNever;
  if (running()) {
    // A lasting partition must not pause the steps each time that its victim is dialled.
    due = survey_.check_doubts(workers);
    std::erase_if(workers, [](const auto& worker) { return worker->lost() || worker->doubted(); });
  }
  wants_quiet_ = !all_surveyed(workers);
  // A newcomer waits for the others to finish loading, and then for their steps.
  if (deployment_ && !deployment_->running()) return due;
  if (wants_quiet_) {
    if (deployment_ && activity_.steps) return due;
    if (!deployment_) detail_ = "measuring the workers";
    due = survey_.update(workers);
    wants_quiet_ = !all_surveyed(workers);
    if (wants_quiet_) return due;
  }
  return std::min(due, plan_when_due(workers));
}

void Director::watch_deployment() {
  if (const std::optional<Deployment::Trouble> trouble = deployment_->trouble()) {
    deployment_.reset();
    for (const auto& worker : planned_for_) {
      if (worker->at_fault()) let_down_by_.insert(worker->welcome().worker_id());
    }
    planned_for_.clear();
    misfit_.clear();
    put_off_context_ = 0;
    next_plan_ = Clock::now() + kPauseAfterTrouble;
    if (++troubles_ <= kTroublesWithPatience) down_since_ = Clock::now();
    // Plans that keep failing must not hold requests for ever.
    if (Clock::now() > *down_since_ + options_.faults.recovery_timeout) unable_ = true;
    detail_ = outage_ = trouble->cause;
    failed_ = !trouble->may_pass && !placement_;
    if (!failed_) log_warning("epoch ", epochs_, " is over: ", outage_);
  } else if (deployment_->running() && running_epoch_ != deployment_->epoch()) {
    running_epoch_ = deployment_->epoch();
    if (placement_ && down_since_) ++recoveries_;
    placement_ = deployment_->placement();
    placed_on_ = planned_for_;
    down_since_.reset();
    troubles_ = 0;
    unable_ = false;
    outage_.clear();
    detail_.clear();
    log_info("epoch ", running_epoch_, " is ready");
  }
}

// Returns the end of the grace for the last plan's lost workers, which is past if none is missed.
Clock::time_point Director::await_returns(const RemoteWorkers& workers) {
  if (!down_since_) return {};
  const RemoteWorker* missed = nullptr;
  uint64_t weight_bytes = 0;
  for (size_t index = 0; index < placed_on_.size(); ++index) {
    const RemoteWorker& worker = *placed_on_[index];
    if (!placement_->plan.uses(index) || worker.at_fault() || worker.leaving()) continue;
    if (std::ranges::count(workers, worker.address(), &RemoteWorker::address) > 0) continue;
    missed = &worker;
    weight_bytes += placement_->plan.footprints[index].weights;
  }
  if (missed == nullptr) return {};
  const Clock::time_point end = *down_since_ + options_.faults.grace_for(weight_bytes);
  if (Clock::now() < end) wait_for(concat("worker ", missed->address(), " to return"));
  return end;
}

Clock::time_point Director::plan_when_due(const RemoteWorkers& workers) {
  if (put_off_context_ != 0 && !would_cut_short(put_off_context_)) {
    put_off_context_ = 0;
    planned_for_.clear();
  }
  // One that would fail again is no reason for the others to reload, and reload again after it.
  const auto is_new = [&](const auto& worker) {
    return std::ranges::count(planned_for_, worker) == 0 &&
           !let_down_by_.contains(worker->welcome().worker_id());
  };
  const auto is_leaving = [](const auto& worker) {
    return worker->connected() && worker->leaving();
  };
  if (deployment_ && std::ranges::none_of(workers, is_new) &&
      std::ranges::none_of(planned_for_, is_leaving)) {
    return kNever;
  }
  if (Clock::now() < next_plan_) return next_plan_;
  if (const Clock::time_point end = await_returns(workers); Clock::now() < end) return end;

  // The first plan waits for every worker: an automatic one, only for a while.
  const std::string absentee = roster_.absentee();
  if (!placement_ && !absentee.empty()) {
    if (!gathered_at_ && !workers.empty() && plan_options_.split == Split::kAuto) {
      gathered_at_ = Clock::now() + options_.gather_time;
    }
    if (!gathered_at_ || Clock::now() < *gathered_at_) {
      wait_for(absentee);
      return gathered_at_.value_or(kNever);
    }
  }

  if (workers != planned_for_) plan(workers);
  if (deployment_) return kNever;
  if (put_off_context_ != 0) {
    wait_for(absentee.empty() ? "more workers" : absentee);
    return *down_since_ + options_.faults.recovery_timeout;
  }
  unable_ = true;
  if (!placement_ && absentee.empty() && !roster_.may_grow()) {
    failed_ = true;
    detail_ = misfit_;
  } else {
    wait_for(absentee.empty() ? "more workers" : absentee);
  }
  return kNever;
}

void Director::plan(const RemoteWorkers& workers) {
  planned_for_ = workers;
  misfit_.clear();
  put_off_context_ = 0;
  if (workers.empty()) return;
  plan_options_.longest_sequence = activity_.longest_sequence;
  auto placement = std::make_shared<Placement>(Placement{.workers = describe(workers)});
  try {
    placement->plan = make_plan(context_.layout, placement->workers, plan_options_);
  } catch (const Error& error) {
    misfit_ = error.what();
    if (deployment_) log_warning("keeping the plan, since there is no new one: ", misfit_);
    return;
  }
  if (deployment_ && deployment_->carries_out(placement->plan, workers)) return;
  if (const uint32_t context = placement->plan.pipeline.context_tokens; would_cut_short(context)) {
    put_off_context_ = context;
    misfit_ =
        concat("the others' context of ", context, " tokens is too small for an open request");
    return;
  }

  deployment_.reset();
  deployment_.emplace(context_, ++epochs_, placement, workers);
  detail_ = "loading the model";
  for (size_t index = 0; index < workers.size(); ++index) {
    const Share& share = placement->plan.shares[index];
    const std::string role = share.owns_layers()
                                 ? concat(share.portion ? "a portion of " : "", "layers ",
                                          share.first_layer, " to ", share.end_layer - 1)
                             : placement->plan.uses(index) ? "experts"
                                                           : "nothing";
    log_info("epoch ", epochs_, ": worker ", workers[index]->address(), " gets ", role, " (",
             placement->plan.footprints[index].total() >> 20, " MiB)");
  }
}

// A plan with too little context for an open request waits for it to end or, if nothing runs, for
// as long as a lost worker is waited for.
bool Director::would_cut_short(uint32_t context_tokens) const {
  return placement_ && activity_.longest_sequence >= context_tokens &&
         (!down_since_ || Clock::now() < *down_since_ + options_.faults.recovery_timeout);
}

void Director::wait_for(const std::string& what) {
  std::string detail = "waiting for " + what;
  if (!outage_.empty()) detail += "; " + outage_;
  if (!misfit_.empty()) detail += "; " + misfit_;
  if (detail != detail_) log_info(detail);
  detail_ = std::move(detail);
}

std::optional<Clock::time_point> Director::stalled_since() const {
  return !unable_ || deployment_ || (wants_quiet_ && !failed_) ? std::nullopt : down_since_;
}

void Director::describe_in(ClusterStatus& status) const {
  // A change of plan is only a pause, even after a fault: requests wait for it.
  status.ready = status.accepting = !unable_;
  status.recovering = placement_ && down_since_;
  status.recoveries = recoveries_;
  status.detail = detail_;
  status.epoch = running_epoch_;
  status.workers = roster_.statuses();
  status.layers = context_.layout.config.layers();
  status.experts_per_layer = context_.layout.config.moe.experts;
  status.expert_picks = published_picks_;
  if (placement_) {
    status.pool_tokens = uint64_t{placement_->plan.pipeline.capacity.pages} * kPageTokens;
    status.split = split_name(placement_->plan.split);
    status.context_tokens = status.full_context_tokens = status.accepted_context_tokens =
        placement_->plan.pipeline.context_tokens;
    status.slots = placement_->plan.pipeline.capacity.slots;
    status.snapshots = placement_->plan.pipeline.capacity.snapshots;
  }
}

}  // namespace shoal::cluster
