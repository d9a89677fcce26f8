#include "cli/commands/plan_inputs.h"

#include <utility>

#include "cli/commands/own_workers.h"

namespace shoal::cli {

void check_worker_flags(const ClusterFlags& cluster, const DescribedWorkers& described) {
  const std::vector<WorkerDescription> workers = described.workers();
  const bool names_live_workers = !cluster.cluster.workers.empty() || cluster.local.count > 0;
  if (!workers.empty() && names_live_workers) {
    fail("--node describes workers in place of --workers and --local-workers; give only one kind");
  }
  if (workers.empty() && !names_live_workers && !cluster.cluster.listen.empty()) {
    fail("a plan does not wait for workers to join; name them with --workers, or use --node");
  }
}

PlanInputs plan_inputs(const gguf::File& file, const ClusterFlags& cluster,
                       const DescribedWorkers& described) {
  std::vector<WorkerDescription> workers = described.workers();
  PlanOptions options = cluster.plan_options();
  if (workers.empty()) {
    const OwnWorkers own(cluster);
    workers = survey_workers(own.cluster_options());
    options = own.options_for(file, cluster).plan;
  } else if (workers.size() == 1) {
    cluster.offload.ignore_because("they take the last of several nodes for the CPU");
  } else if (Offload offload = cluster.offload.resolve(file, workers.back().name);
             offload.is_told()) {
    options.offload = std::move(offload);
  }
  return {std::move(workers), std::move(options)};
}

}  // namespace shoal::cli
