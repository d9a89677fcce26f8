#include "coordinator/cluster/fleet.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "coordinator/cluster/plan_basis.h"
#include "proto/transport/log.h"

namespace shoal::cluster {
namespace {

using director::Member;
using director::Order;

uint64_t header_bytes(const gguf::File& file) {
  uint64_t bytes = 0;
  for (const gguf::File::Part& part : file.parts()) bytes += part.data_offset;
  return bytes;
}

// It needs no reading of the file, and a wrong guess only costs a load.
std::string label_of(const gguf::File& file) {
  return concat(file.parts().front().mapping.bytes().size(), ' ', header_bytes(file));
}

StepTiming timing_of(const v1::StepResult& result, std::chrono::duration<double> latency) {
  return {.stages = {result.stage_seconds().begin(), result.stage_seconds().end()},
          .guessing = result.guessing_seconds(),
          .new_guesses = result.new_guesses(),
          .guessed_ahead = result.guessed_ahead(),
          .passed_over = !result.samples().empty() &&
                         std::ranges::all_of(result.samples(), &v1::Sample::skipped),
          .latency = latency.count()};
}

void show_standing(const Member& member, WorkerStatus& status) {
  if (member.state() == Member::State::kOnProbation) {
    status.state = WorkerState::kProbation;
    status.detail =
        concat("it has failed ", member.recent_faults(), " times, and must stay up for a while");
  } else if (member.slowdown() > 1 &&
             (status.state == WorkerState::kReady || status.state == WorkerState::kSpare)) {
    status.state = WorkerState::kSlow;
    status.detail =
        concat("it takes ", std::lround(member.slowdown()), " times as long as it should");
  }
}

}  // namespace

Fleet::Fleet(Commons& commons, const gguf::File& file, const ModelLayout& layout,
             const ModelOptions& options, Scheduler& scheduler, OnResult on_result)
    : on_result_(std::move(on_result)),
      plan_options_(options.plan),
      director_(layout, plan_options_, commons.options.faults, scheduler, Clock::now()),
      weights_(file, commons.options.cache_dir, options.draft_file.get()),
      context_{commons.loop, commons.options.security, layout, weights_,
               header_bytes(file) + (options.draft_file ? header_bytes(*options.draft_file) : 0)},
      directory_(commons.directory),
      roster_(commons.loop, commons.directory, commons.options.faults, label_of(file),
              [this](RemoteWorker& worker, v1::Report& report) { receive(worker, report); }),
      survey_(commons.survey) {
  const DraftSources& sources = options.plan.drafts.sources;
  if (!sources.mtp || sources.is_auto) return;
  try {
    layout.require_mtp();
  } catch (const Error& error) {
    log_warning("--spec-type draft-mtp has no effect: ", error.what());
  }
}

void Fleet::receive(RemoteWorker& worker, v1::Report& report) {
  const bool running = deployment_ && deployment_->running();
  if (report.has_step_result() && running) {
    const v1::StepResult& result = report.step_result();
    if (!result.is_early()) {
      director_.answered(report.epoch(), result.number(),
                         timing_of(result, Clock::now() - last_step_sent_));
    }
    return on_result_(report.epoch(), *report.mutable_step_result());
  }
  if (report.has_pace()) return director_.paced(worker.address(), report.pace().fraction());
  if (report.has_usage() && running && report.epoch() == deployment_->epoch()) {
    const v1::Usage& usage = report.usage();
    director_.worked(worker.address(), usage.last_step(),
                     usage.busy_seconds() + usage.stalled_seconds());
  }
  survey_.receive(worker, report);
  if (deployment_) deployment_->receive(worker, report);
  if (!report.usage().picks().empty()) {
    published_picks_ = std::make_shared<const ExpertPicks>(plan_options_.expert_picks);
  }
}

Clock::time_point Fleet::update() {
  director_.advance_to(Clock::now());
  const Clock::time_point next_dial = roster_.update();
  // In this order, since a loss explains a broken link better than the other way round.
  report_sessions();
  report_attempts();
  const Clock::time_point next_turn = director_.decide({roster_.absentee(), directory_.may_grow()});
  for (const Order& order : director_.take_orders()) carry_out(order);
  follow_attempts();
  const Clock::time_point next_survey = survey();
  const bool more_to_report = report_sessions() || (staging_ && staging_->done());
  return more_to_report ? Clock::now() : std::min({next_dial, next_turn, next_survey});
}

// Returns whether there was anything to report.
bool Fleet::report_sessions() {
  bool reported = std::erase_if(sessions_, [this](const auto& entry) {
                    const RemoteWorker& worker = *entry.second;
                    if (worker.lost())
                      director_.lost(worker.address(), worker.status.detail, worker.at_fault());
                    return worker.lost();
                  }) > 0;
  for (const auto& worker : roster_.connected()) {
    const std::string& address = worker->address();
    // A lasting partition must not pause the steps each time that its victim is dialled.
    const bool held_back = worker->doubted() && !worker->leaving() && deployment_;
    if (!held_back && sessions_.try_emplace(address, worker).second) {
      director_.connected(address, worker->origin.rank, worker->welcome().worker_id());
      if (auto basis = decode_basis(worker->welcome().plan_basis()))
        director_.recall(std::move(*basis));
      reported = true;
    }
    if (worker->leaving()) {
      reported |= !is_in(*worker, Member::State::kLeaving);
      director_.leaving(address);
    } else if (is_in(*worker, Member::State::kUnmeasured) && is_surveyed(*worker)) {
      director_.measured(profile_of(*worker));
      reported = true;
    }
  }
  return reported;
}

void Fleet::report_attempts() {
  if (deployment_ && deployment_->setback()) {
    director_.failed(deployment_->epoch(), *deployment_->setback());
  } else if (deployment_ && deployment_->running()) {
    director_.succeeded(deployment_->epoch());
  }
  if (staging_ && staging_->setback()) {
    director_.failed(staging_->epoch(), *staging_->setback());
  } else if (staging_ && staging_->done()) {
    director_.succeeded(staging_->epoch());
  }
}

void Fleet::carry_out(const Order& order) {
  // An order to vacate is given between turns, and its worker may have been lost since.
  if (!sessions_.contains(order.worker)) return;
  RemoteWorker& worker = *sessions_.at(order.worker);
  switch (order.kind) {
    case Order::Kind::kRelease:
      return worker.release(order.cause);
    case Order::Kind::kDismiss:
    case Order::Kind::kRestart:
      return worker.dismiss(order.cause, order.kind == Order::Kind::kRestart);
    case Order::Kind::kVacate:
      return worker.vacate();
    case Order::Kind::kMeasurePace:
      v1::Command command;
      command.mutable_measure_pace();
      return worker.send(command);
  }
}

void Fleet::follow_attempts() {
  const director::Attempt deployed = director_.deployed();
  const director::Attempt staged = director_.staged();
  if (staging_ && staging_->epoch() != staged.epoch) staging_.reset();
  if (deployment_ && deployment_->epoch() != deployed.epoch) deployment_.reset();
  if (!deployment_ && deployed.epoch != 0) {
    deployment_.emplace(context_, plan_options_.expert_picks, deployed, sessions_);
  }
  if (!staging_ && staged.epoch != 0)
    staging_.emplace(context_, staged, *deployed.placement, sessions_);
}

Clock::time_point Fleet::survey() {
  RemoteWorkers workers = roster_.connected();
  std::erase_if(workers, [this](const auto& worker) {
    return worker->leaving() || is_in(*worker, Member::State::kOnProbation);
  });
  if (director_.may_measure()) {
    std::erase_if(workers,
                  [this](const auto& worker) { return !sessions_.contains(worker->address()); });
    return survey_.update(workers);
  }
  return director_.may_step() ? survey_.check_doubts(workers) : Clock::time_point::max();
}

bool Fleet::is_in(const RemoteWorker& worker, Member::State state) const {
  const Member* member = director_.crew().find(worker.address());
  return member != nullptr && member->state() == state;
}

void Fleet::send(const Step& step) {
  last_step_sent_ = Clock::now();
  deployment_->send(step);
  director_.sent(step);
}

void Fleet::ask_for_usage() {
  if (deployment_ && deployment_->running()) deployment_->ask_for_usage();
}

void Fleet::describe_in(ClusterStatus& status) const {
  director::Outlook outlook = director_.outlook();
  status.ready = outlook.ready;
  status.accepting = outlook.accepting;
  status.recovering = outlook.recovering;
  status.recoveries = outlook.recoveries;
  status.detail = std::move(outlook.detail);
  status.full_context_tokens = outlook.full_context;
  status.accepted_context_tokens = outlook.accepted_context;
  status.workers = roster_.statuses();
  for (WorkerStatus& worker : status.workers) {
    if (const Member* member = director_.crew().find(worker.address))
      show_standing(*member, worker);
  }
  status.layers = context_.layout.config.layers();
  status.experts_per_layer = context_.layout.config.moe.experts;
  status.expert_picks = published_picks_;

  const director::Attempt served = director_.served();
  status.epoch = served.epoch;
  if (served.epoch == 0) return;
  const Plan& plan = served.placement->plan;
  status.pool_tokens = uint64_t{plan.pipeline.capacity.pages} * kPageTokens;
  status.split = split_name(plan.split);
  status.context_tokens = plan.pipeline.context_tokens;
  status.slots = plan.pipeline.capacity.slots;
  const std::shared_ptr<const Lessons> lessons = director_.lessons();
  status.predicted = {lessons->prediction.prefill_tokens_per_second,
                      lessons->prediction.decode_tokens_per_second,
                      lessons->prediction.drafted_tokens_per_second, lessons->seconds};
  status.snapshots = plan.pipeline.capacity.snapshots;
}

}  // namespace shoal::cluster
