#pragma once

#include <vector>

#include "cli/flags/cluster_flags.h"
#include "cli/flags/described_workers.h"

namespace shoal::cli {

// What the planner is told by a command that serves nothing.
struct PlanInputs {
  std::vector<WorkerDescription> workers;
  PlanOptions options;
};

// Throws an Error if the flags name workers in ways that do not go together.
void check_worker_flags(const ClusterFlags& cluster, const DescribedWorkers& described);

// Of the described workers, or else of live ones, which it measures. Any that it starts for that
// have ended when it returns.
PlanInputs plan_inputs(const gguf::File& file, const ClusterFlags& cluster,
                       const DescribedWorkers& described);

}  // namespace shoal::cli
