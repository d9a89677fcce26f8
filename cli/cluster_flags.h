// The flags that say which workers to use and how, and starting a cluster from them.
#pragma once

#include <cstdint>
#include <optional>

#include "cli/flags.h"
#include "cli/local_workers.h"
#include "coordinator/cluster/cluster.h"
#include "worker/server.h"

namespace shoal::cli {

struct ClusterFlags {
  ClusterOptions cluster;
  LocalWorkerOptions local{.count = 0};  // its threads and memory serve an in-process worker too
  uint32_t batch_tokens = 0;
  uint32_t micro_batch_tokens = 0;

  void declare(Flags& flags);

  // `cluster.plan`, with the step size that -b and -ub ask for.
  PlanOptions plan_options() const;
};

// Owns the workers that the flags ask this process to start: child processes for --local-workers,
// or one inside the process if no other is named. Make it on the main thread, and keep it for
// longer than the Cluster.
class OwnWorkers {
 public:
  explicit OwnWorkers(const ClusterFlags& flags);

  // For a Cluster or a survey: the flags' options, with these workers after the listed ones.
  const ClusterOptions& cluster_options() const { return options_; }

 private:
  ClusterOptions options_;
  std::optional<LocalWorkers> children_;
  std::optional<WorkerServer> in_process_;
};

// A cluster with the workers that it needs. Not yet ready when made. `file` must outlive it.
struct StartedCluster {
  StartedCluster(const gguf::File& file, const ClusterFlags& flags)
      : workers(flags), cluster(file, workers.cluster_options()) {}

  OwnWorkers workers;
  Cluster cluster;
};

}  // namespace shoal::cli
