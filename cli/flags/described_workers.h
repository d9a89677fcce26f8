// The flags that describe workers to `shoal plan`, for machines that are not at hand.
#pragma once

#include <vector>

#include "cli/flags/flags.h"
#include "coordinator/planner/plan.h"

namespace shoal::cli {

class DescribedWorkers {
 public:
  void declare(Flags& flags);

  // Empty without --node.
  std::vector<WorkerDescription> workers() const;

 private:
  void add_nodes(const std::string& description);

  std::vector<WorkerDescription> nodes_;
  Link link_{.round_trip_seconds = 0.2e-3, .bytes_per_second = 10e9 / 8};
};

}  // namespace shoal::cli
