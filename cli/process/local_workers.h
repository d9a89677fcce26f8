// Worker processes on this machine, for `--local-workers`.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cli/process/supervisor.h"

namespace shoal {

struct LocalWorkerOptions {
  unsigned count = 1;
  unsigned threads = 0;                // for each; zero shares out the cores
  uint64_t memory_bytes = 0;           // for each; zero shares out the usable memory
  bool pin = false;                    // give each worker cores of its own
  std::vector<std::string> arguments;  // further flags for `shoal worker`
  std::vector<std::vector<std::string>> own_arguments;  // if any, yet further ones for each
};

// Runs this program as `shoal worker`, on free loopback ports. One that ends is started again on
// its port. The children end with this object, or with the thread that made it, even if the process
// is killed.
class LocalWorkers {
 public:
  // Returns once all are listening. Throws an Error if one cannot start.
  explicit LocalWorkers(const LocalWorkerOptions& options);

  const std::vector<std::string>& addresses() const { return addresses_; }
  // Kills and restarts the worker at that address. False if none is there. Any thread may call.
  bool replace(const std::string& address);

 private:
  std::vector<std::string> addresses_;
  Supervisor children_;
};

// Prints "listening on ADDRESS" on standard output. `shoal worker` calls it before it prints
// anything else there: it is how a parent learns the port.
void announce_worker(const std::string& address);

}  // namespace shoal
