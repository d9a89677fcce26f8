// The coordinator's gRPC side: finds and measures workers, plans, loads them, and drives steps.
#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "coordinator/cluster/cluster.h"
#include "coordinator/cluster/options.h"

namespace shoal {

struct HostedModel {
  const gguf::File* file = nullptr;  // must outlive the coordinator
  ModelOptions options;
};

// Runs some models on one set of workers, on a thread of its own from construction on. Any thread
// may call. Destroying it fails the requests that are still live.
class Coordinator {
 public:
  // Throws an Error for a bad model or address, or if it cannot listen.
  Coordinator(ClusterOptions options, std::vector<HostedModel> models);
  ~Coordinator();

  // In the order that the models were given.
  Cluster& cluster(size_t model = 0) const;

  // Where workers may join, with the port that was bound; empty if nowhere.
  std::string listen_address() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

// Measures all of `options.workers` and their links, and loads nothing. Throws an Error that names
// a worker that has not answered within `patience`.
std::vector<WorkerDescription> survey_workers(
    const ClusterOptions& options, std::chrono::milliseconds patience = std::chrono::seconds(10));

}  // namespace shoal
