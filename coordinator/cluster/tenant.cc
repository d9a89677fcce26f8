#include "coordinator/cluster/tenant.h"

#include <algorithm>
#include <new>
#include <utility>

#include "coordinator/cluster/served_layout.h"
#include "proto/transport/log.h"
#include "proto/wire/wire.h"

namespace shoal::cluster {
namespace {

constexpr std::chrono::seconds kUsageInterval{1};
constexpr Clock::time_point kNever = Clock::time_point::max();

}  // namespace

Tenant::Tenant(Commons& commons, const gguf::File& file, ModelOptions options)
    : commons_(commons),
      file_(file),
      options_(std::move(options)),
      layout_(layout_to_serve(file, options_)),
      index_(commons.residency.add(options_.name, options_.stay,
                                   modest_bytes(layout_, options_.plan))),
      scheduler_(layout_.config.vocabulary),
      masker_(scheduler_, [this] { commons_.loop.post([] {}); }) {
  if (options_.stay.is_pinned || options_.stay.starts_loaded) call_workers();
  publish();
}

RequestId Tenant::submit(GenerationRequest request, Listener listener) {
  const RequestId id = ++last_request_;
  commons_.loop.post(
      [this, id, request = std::move(request), listener = std::move(listener)]() mutable {
        enter(id, std::move(request), listener);
      });
  return id;
}

void Tenant::cancel(RequestId id) {
  commons_.loop.post([this, id] { scheduler_.cancel(id); });
}

VisitId Tenant::visit(OnEntry on_entry, std::optional<Clock::duration> keep_for) {
  const VisitId id = ++commons_.last_visit;
  commons_.loop.post([this, id, on_entry = std::move(on_entry), keep_for] {
    begin_visit(id, on_entry, keep_for);
  });
  return id;
}

void Tenant::leave(VisitId id) {
  commons_.loop.post([this, id] {
    commons_.visitors.erase(id);
    commons_.residency.leave(id, Clock::now());
  });
}

void Tenant::load() {
  commons_.loop.post([this, id = ++commons_.last_visit] {
    begin_visit(id, [this, id](const std::string& /*refusal*/) { leave(id); }, std::nullopt);
  });
}

void Tenant::unload() {
  commons_.loop.post([this] { commons_.residency.unload(index_); });
}

ClusterStatus Tenant::status() const {
  const std::scoped_lock lock(mutex_);
  return published_.status;
}

bool Tenant::wait_until_ready(std::chrono::milliseconds timeout) const {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, timeout, [&] { return published_.status.ready || published_.failed; });
  if (published_.failed) fail(published_.status.detail);
  return published_.status.ready;
}

std::shared_ptr<const Placement> Tenant::placement() const {
  const std::scoped_lock lock(mutex_);
  return published_.placement;
}

std::vector<WorkerDescription> Tenant::corrected_workers() const {
  const std::scoped_lock lock(mutex_);
  return published_.lessons ? published_.lessons->workers : std::vector<WorkerDescription>{};
}

// The fleet reads the whole file for its fingerprint, which a model that nobody wants is spared.
void Tenant::call_workers() {
  fleet_.emplace(commons_, file_, layout_, options_, scheduler_,
                 [this](uint64_t epoch, const v1::StepResult& result) { accept(epoch, result); });
  commons_.residency.attach(index_, fleet_->director());
}

void Tenant::begin_visit(VisitId id, OnEntry on_entry, std::optional<Clock::duration> keep_for) {
  try {
    if (!fleet_) call_workers();
  } catch (const Error& error) {
    log_warning(options_.name, " cannot be loaded: ", error.what());
    return on_entry(error.what());
  }
  commons_.visitors.emplace(id, std::move(on_entry));
  commons_.residency.visit(id, index_, keep_for);
}

Clock::time_point Tenant::update() {
  if (!fleet_) return kNever;
  commons_.residency.brief(index_);
  const Clock::time_point due = fleet_->update();
  masker_.update();
  return std::min(due, send_steps());
}

void Tenant::shut_down() {
  scheduler_.fail_all("the server is shutting down");
  deliver_events();
}

void Tenant::enter(RequestId id, GenerationRequest request, const Listener& listener) {
  try {
    listeners_.emplace(id, listener);
    scheduler_.submit(id, std::move(request));
  } catch (const std::bad_alloc&) {
    listeners_.erase(id);
    listener({.finish = FinishReason::kFailed, .error = "out of memory"});
  }
}

// Returns when to call it again.
Clock::time_point Tenant::send_steps() {
  while (fleet_->director().may_step()) {
    const std::optional<Step> step = scheduler_.next_step();
    if (!step) break;
    fleet_->send(*step);
    if (usage_due_ == kNever) usage_due_ = Clock::now() + kUsageInterval;
  }
  // Now and then while there is work, and once when it ends, so that idle workers hear nothing.
  const bool idle = scheduler_.stats().steps_in_flight == 0;
  if (usage_due_ != kNever && (idle || Clock::now() >= usage_due_)) {
    fleet_->ask_for_usage();
    usage_due_ = idle ? kNever : Clock::now() + kUsageInterval;
  }
  return usage_due_;
}

void Tenant::accept(uint64_t epoch, const v1::StepResult& result) {
  if (!result.error().empty())
    return scheduler_.step_failed(epoch, result.number(), result.error());
  std::vector<RowResult> rows;
  for (const v1::Sample& sample : result.samples()) {
    rows.push_back({.sample = from_wire(sample),
                    .error = sample.error(),
                    .drafts = {sample.drafts().begin(), sample.drafts().end()},
                    .skipped = sample.skipped()});
  }
  scheduler_.step_done(epoch, result.number(), std::move(rows),
                       {result.spoiled().begin(), result.spoiled().end()});
}

// Events come after the status, so that whoever has had the last one sees it counted.
void Tenant::publish() {
  const SchedulerStats stats = scheduler_.stats();
  const director::Residency& residency = commons_.residency;
  const auto at_the_door = static_cast<uint32_t>(residency.waiting_visits(index_));
  Published now{.status = {.presence = residency.presence(index_),
                           .is_pinned = options_.stay.is_pinned,
                           .is_starting = residency.is_starting(index_),
                           .seconds_to_stay = residency.seconds_to_stay(index_, Clock::now()),
                           .failure = residency.failure(index_),
                           .used_context_tokens = stats.used_pages * kPageTokens,
                           .running_requests = stats.running_requests,
                           .waiting_requests = stats.waiting_requests + at_the_door,
                           .preemptions = stats.preemptions,
                           .cached_context_tokens = stats.cached_pages * kPageTokens,
                           .used_snapshots = stats.snapshots}};
  if (fleet_) {
    const director::Director& director = fleet_->director();
    now.placement = director.served().placement;
    now.lessons = director.lessons();
    now.failed = director.state() == director::Director::State::kFailed;
    fleet_->describe_in(now.status);
  }
  if (now.status.presence != Presence::kLoaded) now.status.ready = now.status.accepting = false;
  {
    const std::scoped_lock lock(mutex_);
    std::swap(published_, now);
    if (published_.status.ready != now.status.ready || published_.failed) changed_.notify_all();
  }
  deliver_events();
}

void Tenant::deliver_events() {
  for (RequestEvent& item : scheduler_.take_events()) {
    const bool last = item.event.finish.has_value();
    listeners_.at(item.request)(std::move(item.event));
    if (!last) continue;
    listeners_.erase(item.request);
    masker_.forget(item.request);
  }
}

}  // namespace shoal::cluster
