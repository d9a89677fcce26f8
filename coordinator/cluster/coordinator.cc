#include "coordinator/cluster/coordinator.h"

#include <algorithm>
#include <deque>
#include <thread>
#include <utility>

#include "coordinator/cluster/tenant.h"

namespace shoal {

// One thread serves all the models, so no two of them can lay claim to the same memory.
class Coordinator::Impl {
 public:
  Impl(ClusterOptions options, std::vector<HostedModel> models) : commons_(std::move(options)) {
    for (HostedModel& model : models) {
      tenants_.emplace_back(commons_, *model.file, std::move(model.options));
    }
    thread_ = std::jthread([this] { run(); });
  }

  ~Impl() {
    commons_.loop.post([this] { stopping_ = true; });
  }

  Cluster& cluster(size_t model) { return tenants_.at(model); }
  std::string listen_address() const { return commons_.directory.listen_address(); }

 private:
  void run() {
    while (!stopping_) {
      Clock::time_point next = Clock::time_point::max();
      for (cluster::Tenant& tenant : tenants_) next = std::min(next, tenant.update());
      next = std::min(next, commons_.residency.decide(Clock::now()));
      // A visitor reads the status as soon as it is let in.
      for (cluster::Tenant& tenant : tenants_) tenant.publish();
      for (const auto& [visit, refusal] : commons_.residency.take_entries()) {
        commons_.visitors.extract(visit).mapped()(refusal);
      }
      commons_.loop.wait(next);
    }
    for (cluster::Tenant& tenant : tenants_) tenant.shut_down();
  }

  cluster::Commons commons_;
  std::deque<cluster::Tenant> tenants_;
  bool stopping_ = false;
  std::jthread thread_;
};

Coordinator::Coordinator(ClusterOptions options, std::vector<HostedModel> models)
    : impl_(std::make_unique<Impl>(std::move(options), std::move(models))) {}

Coordinator::~Coordinator() = default;

Cluster& Coordinator::cluster(size_t model) const { return impl_->cluster(model); }

std::string Coordinator::listen_address() const { return impl_->listen_address(); }

std::vector<WorkerDescription> survey_workers(const ClusterOptions& options,
                                              std::chrono::milliseconds patience) {
  const Clock::time_point deadline = Clock::now() + patience;
  EventLoop loop(options.security);
  cluster::Directory directory(loop, options);
  cluster::Survey survey;
  cluster::Roster roster(
      loop, directory, options.faults, /*model=*/"",
      [&](cluster::RemoteWorker& worker, v1::Report& report) { survey.receive(worker, report); });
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
