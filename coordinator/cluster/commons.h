#pragma once

#include <atomic>
#include <map>
#include <utility>

#include "coordinator/cluster/cluster.h"
#include "coordinator/cluster/directory.h"
#include "coordinator/cluster/survey.h"
#include "coordinator/director/residency.h"

namespace shoal::cluster {

// What all of a coordinator's models share. It is the loop's thread's, but for the first two
// members and the loop's `post`.
struct Commons {
  // Throws as Directory does.
  explicit Commons(ClusterOptions given) : options(std::move(given)) {}

  const ClusterOptions options;
  std::atomic<VisitId> last_visit = 0;

  EventLoop loop{options.security};
  Directory directory{loop, options};
  Survey survey;
  director::Residency residency{options.most_loaded_models};
  std::map<VisitId, Cluster::OnEntry> visitors;  // who wait to be let in
};

}  // namespace shoal::cluster
