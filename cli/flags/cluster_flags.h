// The flags that say which workers to use and how.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cli/flags/draft_flags.h"
#include "cli/flags/flags.h"
#include "cli/flags/gpu_flags.h"
#include "cli/flags/offload_flags.h"
#include "cli/process/local_workers.h"
#include "coordinator/cluster/options.h"

namespace shoal::cli {

struct ClusterFlags {
  ClusterOptions cluster;
  ModelOptions model{.plan = {.drafts = {.sources = DraftSources::automatic()}}};
  LocalWorkerOptions local{.count = 0};  // its threads and memory serve its other own workers too
  std::vector<std::string> devices;
  GpuFlags gpu;
  OffloadFlags offload;
  DraftFlags drafts;
  uint32_t batch_tokens = 0;
  uint32_t micro_batch_tokens = 0;

  void declare(Flags& flags, std::string context_help = "Context tokens that all requests share");
  // Only those of them that may differ from model to model.
  void declare_plan(Flags& flags, std::string context_help = "");

  // Puts any draft model or MTP head that the flags name into `model`, downloaded if need be.
  void open_draft_file(const ModelFlags& named);

  // `model.plan`, with the step size that -b and -ub ask for.
  PlanOptions plan_options() const;
};

}  // namespace shoal::cli
