#include "coordinator/cluster/cluster.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "coordinator/cluster/director.h"
#include "coordinator/cluster/masker.h"
#include "coordinator/scheduler/scheduler.h"
#include "proto/wire.h"

namespace shoal {
namespace {

constexpr std::chrono::seconds kUsageInterval{1};
constexpr Clock::time_point kNever = Clock::time_point::max();

}  // namespace

// Joins the scheduler, which knows the requests, to the director, which knows the workers.
class Cluster::Impl {
 public:
  Impl(const gguf::File& file, ClusterOptions options)
      : options_(std::move(options)),
        layout_(read_layout(file)),
        scheduler_(layout_.config.vocabulary),
        loop_(options_.security),
        director_(loop_, file, layout_, options_,
                  [this](uint64_t epoch, const v1::StepResult& result) { accept(epoch, result); }),
        masker_(scheduler_, [this] { loop_.post([] {}); }),
        thread_([this] { run(); }) {}

  ~Impl() {
    loop_.post([this] { stopping_ = true; });
  }

  RequestId submit(GenerationRequest request, Listener listener) {
    const RequestId id = ++last_request_;
    loop_.post([this, id, request = std::move(request), listener = std::move(listener)]() mutable {
      listeners_.emplace(id, std::move(listener));
      scheduler_.submit(id, std::move(request));
    });
    return id;
  }

  void cancel(RequestId id) {
    loop_.post([this, id] { scheduler_.cancel(id); });
  }

  ClusterStatus status() const {
    const std::scoped_lock lock(mutex_);
    return published_.status;
  }

  bool wait_until_ready(std::chrono::milliseconds timeout) const {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, timeout, [&] { return published_.status.ready || published_.failed; });
    if (published_.failed) fail(published_.status.detail);
    return published_.status.ready;
  }

  std::shared_ptr<const Placement> placement() const {
    const std::scoped_lock lock(mutex_);
    return published_.placement;
  }

  std::string listen_address() const { return director_.listen_address(); }

 private:
  // What other threads may see.
  struct Published {
    ClusterStatus status;
    std::shared_ptr<const Placement> placement;
    bool failed = false;
  };

  void run() {
    while (!stopping_) {
      const SchedulerStats stats = scheduler_.stats();
      const Clock::time_point due = director_.update(
          {.steps = stats.steps_in_flight > 0, .longest_sequence = stats.longest_sequence});
      cluster::Deployment* deployment = director_.running();
      follow_epoch(deployment);
      masker_.update();
      const Clock::time_point next = deployment != nullptr ? send_steps(*deployment) : time_out();
      publish();
      deliver_events();
      loop_.wait(std::min(due, next));
    }
    scheduler_.fail_all("the server is shutting down");
    deliver_events();
  }

  void follow_epoch(const cluster::Deployment* deployment) {
    const uint64_t epoch = deployment != nullptr ? deployment->epoch() : 0;
    if (std::exchange(epoch_, epoch) == epoch) return;
    if (deployment != nullptr) {
      scheduler_.begin_epoch(epoch, deployment->placement()->plan.pipeline);
    } else if (director_.outage().empty()) {
      scheduler_.end_epoch();
    } else {
      scheduler_.lose_epoch(director_.outage());
    }
  }

  // Returns when to call it again, as `time_out` does.
  Clock::time_point send_steps(cluster::Deployment& deployment) {
    while (!director_.wants_quiet()) {
      const std::optional<Step> step = scheduler_.next_step();
      if (!step) break;
      deployment.send(*step);
      if (usage_due_ == kNever) usage_due_ = Clock::now() + kUsageInterval;
    }
    // Now and then while there is work, and once when it ends, so that idle workers hear nothing.
    const bool idle = scheduler_.stats().steps_in_flight == 0;
    if (usage_due_ != kNever && (idle || Clock::now() >= usage_due_)) {
      deployment.ask_for_usage();
      usage_due_ = idle ? kNever : Clock::now() + kUsageInterval;
    }
    return usage_due_;
  }

  Clock::time_point time_out() {
    const std::optional<Clock::time_point> stalled_since = director_.stalled_since();
    if (!stalled_since) return kNever;
    const Clock::time_point deadline = *stalled_since + options_.faults.recovery_timeout;
    if (!director_.failed() && Clock::now() < deadline) return deadline;
    scheduler_.fail_all("the cluster cannot serve: " + director_.detail());
    return kNever;
  }

  void accept(uint64_t epoch, const v1::StepResult& result) {
    if (!result.error().empty())
      return scheduler_.step_failed(epoch, result.number(), result.error());
    std::vector<RowResult> rows;
    for (const v1::Sample& sample : result.samples()) {
      rows.push_back(
          {from_wire(sample), sample.error(), {sample.drafts().begin(), sample.drafts().end()}});
    }
    scheduler_.step_done(epoch, result.number(), std::move(rows),
                         {result.spoiled().begin(), result.spoiled().end()});
  }

  void publish() {
    const SchedulerStats stats = scheduler_.stats();
    Published now{.status = {.used_context_tokens = stats.used_pages * kPageTokens,
                             .running_requests = stats.running_requests,
                             .waiting_requests = stats.waiting_requests,
                             .preemptions = stats.preemptions,
                             .cached_context_tokens = stats.cached_pages * kPageTokens,
                             .used_snapshots = stats.snapshots},
                  .placement = director_.placement(),
                  .failed = director_.failed()};
    director_.describe_in(now.status);
    const std::scoped_lock lock(mutex_);
    std::swap(published_, now);
    if (published_.status.ready != now.status.ready || published_.failed) changed_.notify_all();
  }

  void deliver_events() {
    for (RequestEvent& item : scheduler_.take_events()) {
      const bool last = item.event.finish.has_value();
      listeners_.at(item.request)(std::move(item.event));
      if (!last) continue;
      listeners_.erase(item.request);
      masker_.forget(item.request);
    }
  }

  const ClusterOptions options_;
  const ModelLayout layout_;
  std::atomic<RequestId> last_request_ = 0;

  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  Published published_;

  // The thread's own.
  Scheduler scheduler_;
  std::map<RequestId, Listener> listeners_;
  EventLoop loop_;
  cluster::Director director_;
  cluster::Masker masker_;
  uint64_t epoch_ = 0;  // the scheduler's; zero for none
  Clock::time_point usage_due_ = kNever;
  bool stopping_ = false;
  std::jthread thread_;
};

Cluster::Cluster(const gguf::File& file, ClusterOptions options)
    : impl_(std::make_unique<Impl>(file, std::move(options))) {}

Cluster::~Cluster() = default;

RequestId Cluster::submit(GenerationRequest request, Listener listener) {
  return impl_->submit(std::move(request), std::move(listener));
}

void Cluster::cancel(RequestId id) { impl_->cancel(id); }

ClusterStatus Cluster::status() const { return impl_->status(); }

bool Cluster::wait_until_ready(std::chrono::milliseconds timeout) const {
  return impl_->wait_until_ready(timeout);
}

std::shared_ptr<const Placement> Cluster::placement() const { return impl_->placement(); }

std::string Cluster::listen_address() const { return impl_->listen_address(); }

std::vector<WorkerDescription> survey_workers(const ClusterOptions& options,
                                              std::chrono::milliseconds patience) {
  const Clock::time_point deadline = Clock::now() + patience;
  EventLoop loop(options.security);
  cluster::Survey survey;
  cluster::Roster roster(loop, options, [&](cluster::RemoteWorker& worker, v1::Report& report) {
    survey.receive(worker, report);
  });
  for (;;) {
    const Clock::time_point next_dial = roster.update();
    const cluster::RemoteWorkers workers = roster.connected();
    if (const std::string absentee = roster.absentee(); !absentee.empty()) {
      if (Clock::now() >= deadline) fail("gave up waiting for ", absentee);
      loop.wait(std::min(next_dial, deadline));
      continue;
    }
    const Clock::time_point due = survey.update(workers);
    if (cluster::all_surveyed(workers)) return cluster::describe(workers);
    loop.wait(due);
  }
}

}  // namespace shoal
