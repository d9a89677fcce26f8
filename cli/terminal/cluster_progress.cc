#include "cli/terminal/cluster_progress.h"

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace shoal::cli {
namespace {

struct Bytes {
  uint64_t done = 0;
  uint64_t total = 0;

  void add(const WorkerStatus& worker, double fraction) {
    done += static_cast<uint64_t>(fraction * static_cast<double>(worker.footprint.weights));
    total += worker.footprint.weights;
  }
};

}  // namespace

void ClusterProgress::show(const ClusterStatus& status) {
  using enum WorkerState;
  Bytes sent;
  Bytes loaded;
  for (const WorkerStatus& worker : status.workers) {
    if (worker.state == kReceiving) receivers_.insert(worker.address);
    if (receivers_.contains(worker.address)) {
      sent.add(worker, worker.state == kReceiving ? worker.progress : 1);
    }
    loaded.add(worker, worker.state == kLoading ? worker.progress : worker.state == kReady ? 1 : 0);
  }

  if (sent.total > 0) bar_.update("sending the weights", sent.done, sent.total);
  if (std::ranges::count(status.workers, kReceiving, &WorkerStatus::state) > 0) return;
  receivers_.clear();
  // A load that is over between two looks gets no line.
  loading_ = loading_ || (loaded.done > 0 && loaded.done < loaded.total);
  if (loading_ && loaded.done > 0) bar_.update("loading the model", loaded.done, loaded.total);
}

bool wait_until_ready(const Cluster& cluster,
                      const std::function<bool(const ClusterStatus&)>& keep_waiting) {
  ProgressBar bar;
  ClusterProgress progress(bar);
  while (true) {
    const bool ready = cluster.wait_until_ready(std::chrono::milliseconds(50));
    const ClusterStatus status = cluster.status();
    progress.show(status);
    if (ready) return true;
    if (keep_waiting && !keep_waiting(status)) return false;
  }
}

}  // namespace shoal::cli
