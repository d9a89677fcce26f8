#include <iostream>
#include <nlohmann/json.hpp>

#include "cli/commands/commands.h"
#include "cli/commands/plan_inputs.h"
#include "cli/commands/plan_report.h"
#include "cli/flags/described_workers.h"
#include "cli/flags/llama_flags.h"
#include "cli/flags/model_flags.h"
#include "cli/terminal/figures.h"
#include "coordinator/cluster/served_layout.h"

namespace shoal::cli {

void plan_command(Flags& flags) {
  ModelFlags model;
  ClusterFlags cluster;
  DescribedWorkers described;
  bool json = false;
  model.declare(flags);
  cluster.declare(flags);
  described.declare(flags);
  flags.group("Report");
  flags.json(json);
  borrow_llama_variables(flags);
  flags.example("shoal plan -m model.gguf --workers 10.0.0.2:50052,10.0.0.3:50052");
  flags.example("shoal plan -m model.gguf --node count=2,memory=120G,bandwidth=220G --rtt 0.2ms");
  flags.parse();

  check_worker_flags(cluster, described);
  const gguf::File file(model.resolve());
  cluster.open_draft_file(model);
  const ModelLayout layout = layout_to_serve(file, cluster.model);
  const auto [workers, options] = plan_inputs(file, cluster, described);

  const Plan plan = make_plan(layout, workers, options);
  PlanReport report{model.name(), layout, workers, plan};
  if (workers.size() > 1) {
    report.tensor_split_round_trip = tensor_split_round_trip(layout, workers, options, plan);
  }
  if (json) {
    print_json(std::cout, report.json());
  } else {
    report.print(std::cout);
  }
}

}  // namespace shoal::cli
