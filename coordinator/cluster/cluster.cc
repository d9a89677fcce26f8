#include "coordinator/cluster/cluster.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <new>
#include <thread>

#include "coordinator/cluster/fleet.h"
#include "coordinator/cluster/masker.h"
#include "coordinator/cluster/served_layout.h"
#include "coordinator/scheduler/scheduler.h"
#include "proto/wire/wire.h"

namespace shoal {
namespace {

constexpr std::chrono::seconds kUsageInterval{1};
constexpr Clock::time_point kNever = Clock::time_point::max();

}  // namespace

// Joins the scheduler, which knows the requests, to the fleet, which knows the workers.
class Cluster::Impl {
 public:
  Impl(const gguf::File& file, ClusterOptions options)
      : options_(std::move(options)),
        layout_(layout_to_serve(file, options_)),
        scheduler_(layout_.config.vocabulary),
        loop_(options_.security),
        fleet_(loop_, file, layout_, options_, scheduler_,
               [this](uint64_t epoch, const v1::StepResult& result) { accept(epoch, result); }),
        masker_(scheduler_, [this] { loop_.post([] {}); }),
        thread_([this] { run(); }) {}

  ~Impl() {
    loop_.post([this] { stopping_ = true; });
  }

  RequestId submit(GenerationRequest request, Listener listener) {
    const RequestId id = ++last_request_;
    loop_.post([this, id, request = std::move(request), listener = std::move(listener)]() mutable {
      enter(id, std::move(request), listener);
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

  std::vector<WorkerDescription> corrected_workers() const {
    const std::scoped_lock lock(mutex_);
    return published_.lessons ? published_.lessons->workers : std::vector<WorkerDescription>{};
  }

  std::string listen_address() const { return fleet_.listen_address(); }

 private:
  // What other threads may see.
  struct Published {
    ClusterStatus status;
    std::shared_ptr<const Placement> placement;
    std::shared_ptr<const Lessons> lessons;
    bool failed = false;
  };

  void run() {
    while (!stopping_) {
      const Clock::time_point due = fleet_.update();
      masker_.update();
      const Clock::time_point next = send_steps();
      publish();
      deliver_events();
      loop_.wait(std::min(due, next));
    }
    scheduler_.fail_all("the server is shutting down");
    deliver_events();
  }

  void enter(RequestId id, GenerationRequest request, const Listener& listener) {
    try {
      listeners_.emplace(id, listener);
      scheduler_.submit(id, std::move(request));
    } catch (const std::bad_alloc&) {
      listeners_.erase(id);
      listener({.finish = FinishReason::kFailed, .error = "out of memory"});
    }
  }

  // Returns when to call it again.
  Clock::time_point send_steps() {
    while (fleet_.director().may_step()) {
      const std::optional<Step> step = scheduler_.next_step();
      if (!step) break;
      fleet_.send(*step);
      if (usage_due_ == kNever) usage_due_ = Clock::now() + kUsageInterval;
    }
    // Now and then while there is work, and once when it ends, so that idle workers hear nothing.
    const bool idle = scheduler_.stats().steps_in_flight == 0;
    if (usage_due_ != kNever && (idle || Clock::now() >= usage_due_)) {
      fleet_.ask_for_usage();
      usage_due_ = idle ? kNever : Clock::now() + kUsageInterval;
    }
    return usage_due_;
  }

  void accept(uint64_t epoch, const v1::StepResult& result) {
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

  void publish() {
    const SchedulerStats stats = scheduler_.stats();
    Published now{.status = {.used_context_tokens = stats.used_pages * kPageTokens,
                             .running_requests = stats.running_requests,
                             .waiting_requests = stats.waiting_requests,
                             .preemptions = stats.preemptions,
                             .cached_context_tokens = stats.cached_pages * kPageTokens,
                             .used_snapshots = stats.snapshots},
                  .placement = fleet_.director().served().placement,
                  .lessons = fleet_.director().lessons(),
                  .failed = fleet_.director().state() == director::Director::State::kFailed};
    fleet_.describe_in(now.status);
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
  cluster::Fleet fleet_;
  cluster::Masker masker_;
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

std::vector<WorkerDescription> Cluster::corrected_workers() const {
  return impl_->corrected_workers();
}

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
    std::vector<WorkerProfile> profiles;
    for (const auto& worker : workers) {
      if (cluster::is_surveyed(*worker)) profiles.push_back(cluster::profile_of(*worker));
    }
    if (profiles.size() == workers.size()) return describe(profiles);
    loop.wait(due);
  }
}

}  // namespace shoal
