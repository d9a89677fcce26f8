#pragma once

#include <functional>
#include <set>
#include <string>

#include "cli/terminal/progress_bar.h"
#include "coordinator/cluster/cluster.h"

namespace shoal::cli {

// Draws a starting cluster's long work: the weights on their way, and then their loading.
class ClusterProgress {
 public:
  // `bar` must outlive it.
  explicit ClusterProgress(ProgressBar& bar) : bar_(bar) {}

  void show(const ClusterStatus& status);

 private:
  ProgressBar& bar_;
  std::set<std::string> receivers_;  // the workers that have been seen to receive
  bool loading_ = false;
};

// Shows progress until the cluster is ready, and returns true; or false once `keep_waiting` does.
// Throws the cause if the cluster can never be ready.
bool wait_until_ready(const Cluster& cluster,
                      const std::function<bool(const ClusterStatus&)>& keep_waiting = {});

}  // namespace shoal::cli
