#pragma once

#include <cstdint>
#include <list>
#include <span>

#include "cli/flags/cluster_flags.h"
#include "coordinator/cluster/coordinator.h"
#include "worker/server.h"

namespace shoal::cli {

struct Device;

// Owns the workers that the flags ask this process to start: child processes for --local-workers,
// or else, if no other is named, one for each device. A GPU's is a child too, since its driver may
// abort the process that uses it. A CPU worker inside this process stands by for GPUs. Make it on
// the main thread, and keep it for longer than the Coordinator.
class OwnWorkers {
 public:
  explicit OwnWorkers(const ClusterFlags& flags);

  // For a Coordinator or a survey: the flags' options, with these workers after the listed ones.
  const ClusterOptions& cluster_options() const { return options_; }
  // Those of one model's flags, with what they put on a CPU that stands by.
  ModelOptions options_for(const gguf::File& file, const ClusterFlags& flags) const;

 private:
  // These return how many of the workers have a GPU.
  unsigned start_children(LocalWorkerOptions local, std::span<const Device> devices);
  unsigned start_one_for_each(LocalWorkerOptions local, std::span<const Device> devices);
  void start_cpu_worker(unsigned threads, uint64_t memory_bytes);

  ClusterOptions options_;
  bool has_standby_ = false;  // the last worker is a CPU that stands by for GPUs
  std::list<LocalWorkers> children_;
  std::list<WorkerServer> in_process_;
};

// One model with the workers that it needs. Not yet ready when made. `file` must outlive it.
struct StartedCluster {
  StartedCluster(const gguf::File& file, const ClusterFlags& flags)
      : workers(flags),
        coordinator(workers.cluster_options(), {{&file, workers.options_for(file, flags)}}) {}

  OwnWorkers workers;
  Coordinator coordinator;
  Cluster& cluster = coordinator.cluster();
};

}  // namespace shoal::cli
