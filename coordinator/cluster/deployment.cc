#include "coordinator/cluster/deployment.h"

#include <algorithm>
#include <utility>

#include "coordinator/cluster/plan_basis.h"
#include "engine/model/footprint.h"
#include "engine/model/head_file.h"
#include "proto/wire/wire.h"

namespace shoal::cluster {

using director::Setback;

Deployment::Deployment(const Transfer::Context& context, ExpertPicks& expert_picks,
                       const director::Attempt& attempt, const Sessions& sessions)
    : context_(context),
      expert_picks_(expert_picks),
      epoch_(attempt.epoch),
      placement_(attempt.placement),
      first_stage_(sessions.at(address_of(plan().stages.front().owner))) {
  const std::string basis = encode_basis(*placement_);
  for (const auto& [address, worker] : sessions) {
    const std::optional<size_t> place = placement_->place_of(address);
    WorkerStatus& status = worker->status;
    status.state = place ? WorkerState::kLoading : WorkerState::kSpare;
    status.share = placement_->share_of(address);
    status.footprint = place ? plan().footprints[*place] : Footprint{};
    status.table_bytes = table_bytes(context_.layout, status.share);
    status.progress = 0;
    if (place) members_.push_back({.worker = worker, .index = *place});
    // A spare worker gets one too, to free what an earlier plan gave it. One that is yet to be
    // measured has had no share in this session.
    if (!place && !worker->surveyed) continue;
    v1::Command prepare = command();
    *prepare.mutable_prepare()->mutable_share() = to_wire(status.share);
    *prepare.mutable_prepare()->mutable_capacity() = to_wire(plan().pipeline.capacity);
    *prepare.mutable_prepare()->mutable_rope() = to_wire(context_.layout.config.rope_overrides);
    prepare.mutable_prepare()->set_plan_basis(basis);
    prepare.mutable_prepare()->set_keeps_draft_model(
        status.share.has_draft_model(context_.layout.config, plan().pipeline.capacity));
    prepare.mutable_prepare()->set_has_head_file(has_head_file(context_.layout));
    worker->send(prepare);
  }
}

Deployment::~Deployment() {
  for (const Member& member : members_) {
    if (member.worker->connected()) member.worker->status.state = WorkerState::kSpare;
  }
}

void Deployment::send(const Step& step) {
  v1::Command message = command();
  *message.mutable_step() = to_wire(step.number, step.batch, step.samples);
  first_stage_->send(message);
}

void Deployment::ask_for_usage() {
  v1::Command message = command();
  message.mutable_report_usage();
  for (const Member& member : members_) member.worker->send(message);
}

void Deployment::receive(RemoteWorker& worker, const v1::Report& report) {
  Member* member = find(worker);
  if (member == nullptr || report.epoch() != epoch_) return;
  if (report.has_fault()) {
    // The survey tells a passing break from a partition, before the next plan relies on the link.
    worker.doubted_peer = report.fault().peer();
    const Setback::Kind own = running() ? Setback::Kind::kDeviceFault : Setback::Kind::kRefusal;
    give_up(*member, report.fault().is_passing() ? Setback::Kind::kBrokenLink : own,
            report.fault().cause());
  } else if (report.has_usage()) {
    count(*member, report.usage());
  } else if (report.has_step_result() && phase_ == Phase::kWarmingUp) {
    const std::string& error = report.step_result().error();
    if (!error.empty())
      return give_up(*member, Setback::Kind::kRefusal, "the warm-up failed: " + error);
    phase_ = Phase::kDiscountingWarmUp;
    ask_for_usage();
  } else if (phase_ != Phase::kLoading) {
    return;
  } else if (report.has_prepared()) {
    report.prepared().holds_share() ? load(*member, "") : deliver(*member);
  } else if (report.has_load_progress()) {
    worker.status.progress = report.load_progress().fraction();
  } else if (report.has_loaded()) {
    worker.status.loaded_weight_bytes += report.loaded().read_bytes();
    worker.status.state = WorkerState::kReady;
    worker.status.progress = 0;
    finish_phase(*member);
  }
}

Deployment::Member* Deployment::find(const RemoteWorker& worker) {
  const auto member =
      std::ranges::find(members_, &worker, [](const Member& each) { return each.worker.get(); });
  return member == members_.end() ? nullptr : &*member;
}

void Deployment::deliver(Member& member) {
  if (member.transfer) return;
  member.transfer = std::make_unique<Transfer>(context_, member.worker, plan(), member.index,
                                               Transfer::Purpose::kLoading,
                                               [this, &member](const Transfer::Outcome& outcome) {
                                                 member.transfer.reset();
                                                 if (!outcome.setback) {
                                                   ++member.worker->status.loads;
                                                   load(member, outcome.ticket);
                                                 } else if (!setback_) {
                                                   setback_ = outcome.setback;
                                                 }
                                               });
}

void Deployment::load(Member& member, const std::string& ticket) {
  if (member.worker->lost()) return;
  member.worker->status.state = WorkerState::kLoading;
  member.worker->status.progress = 0;
  v1::Command message = command();
  v1::Load& request = *message.mutable_load();
  request.set_name(member.worker->address());
  request.set_ticket(ticket);

  for (const Stage& stage : plan().stages) {
    if (std::ranges::count(stage.partners, member.index, &Partner::worker) == 0) continue;
    request.set_least_overlapped_tokens(stage.least_overlapped_tokens);
    for (const auto& [worker, portion] : stage.partners) {
      v1::Load::Partner& partner = *request.add_partners();
      partner.set_address(address_of(worker));
      *partner.mutable_portion() = to_wire(portion);
    }
  }
  const auto stage = std::ranges::find(plan().stages, member.index, &Stage::owner);
  if (stage != plan().stages.end()) {
    if (stage + 1 != plan().stages.end()) request.set_next_stage(address_of(stage[1].owner));
    for (const Holding& holding : stage->holdings) {
      if (holding.worker == member.index) continue;
      const auto& held = plan().shares[holding.worker].experts;
      v1::Load::ExpertHost& host = *request.add_expert_hosts();
      host.set_address(address_of(holding.worker));
      *host.mutable_share() = to_wire(Share{
          .experts = {held.lower_bound(stage->first_layer), held.lower_bound(stage->end_layer)}});
    }
  }
  member.worker->send(message);
}

void Deployment::finish_phase(Member& member) {
  member.done = true;
  if (!std::ranges::all_of(members_, &Member::done)) return;
  for (Member& each : members_) each.done = false;
  if (phase_ == Phase::kLoading) return warm_up();
  phase_ = Phase::kRunning;
}

// No sequence has a slot or a page before the scheduler's epoch begins.
void Deployment::warm_up() {
  phase_ = Phase::kWarmingUp;
  send({.number = 0,
        .batch = {.tokens = {0}, .segments = {{.length = 1, .outputs = 1, .pages = {0}}}},
        .samples = {{}}});
}

void Deployment::count(Member& member, const v1::Usage& usage) {
  WorkerStatus& status = member.worker->status;
  status.peak_resident_bytes = usage.peak_resident_bytes();
  if (phase_ == Phase::kDiscountingWarmUp) return finish_phase(member);
  status.steps += usage.steps();
  status.busy_seconds += usage.busy_seconds();
  status.sent_bytes += usage.sent_bytes();
  status.received_bytes += usage.received_bytes();
  for (const float seconds : usage.step_seconds()) status.step_times.add(seconds);

  const ModelConfig& config = context_.layout.config;
  expert_picks_.resize(config.layers());
  for (const v1::Usage::Picks& picks : usage.picks()) {
    const std::span<const uint64_t> counts = span_of(picks.counts());
    if (picks.layer() >= config.layers() || counts.size() != config.moe.experts) continue;
    std::vector<uint64_t>& totals = expert_picks_[picks.layer()];
    totals.resize(counts.size());
    std::ranges::transform(totals, counts, totals.begin(), std::plus());
    for (const Member& host : members_) {
      const Share& share = plan().shares[host.index];
      const auto held = share.experts.find(picks.layer());
      // Each of the two stages that divide a block reports its own picks.
      const bool reports_its_own = !share.portion && share.layers_run().contains(picks.layer());
      if (held == share.experts.end() || (reports_its_own && &host != &member)) continue;
      for (const uint32_t expert : held->second) host.worker->status.expert_picks += counts[expert];
    }
  }
}

void Deployment::give_up(const Member& member, Setback::Kind kind, const std::string& cause) {
  if (!setback_) setback_ = Setback{kind, member.worker->address(), cause};
}

v1::Command Deployment::command() const {
  v1::Command command;
  command.set_epoch(epoch_);
  return command;
}

}  // namespace shoal::cluster
