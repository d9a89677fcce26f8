// What a coordinator is told of its workers and of its models.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "coordinator/director/fault_options.h"
#include "coordinator/director/stay.h"
#include "coordinator/planner/planner.h"
#include "engine/gguf/file.h"
#include "proto/transport/channels.h"

namespace shoal {

struct ClusterOptions {
  using Resolver = std::function<std::vector<std::string>(const std::string& name)>;

  // HOST:PORT each. A name stands for all the addresses that it resolves to.
  std::vector<std::string> workers;
  std::string listen;  // where workers may join; empty for nowhere
  LinkSecurity security;
  std::filesystem::path cache_dir;  // for the models' fingerprints; empty for the default
  FaultOptions faults;
  uint32_t most_loaded_models = 0;  // beside the pinned ones; zero for as many as fit

  std::chrono::milliseconds resolve_interval{5000};
  Resolver resolve = resolve_host;
  // Given each worker that freezes, hangs or loses its device, on the coordinator's thread. Returns
  // whether it will be restarted. May be empty.
  std::function<bool(const std::string& address)> restart;
};

struct ModelOptions {
  PlanOptions plan;
  RopeOverrides rope;
  std::shared_ptr<const gguf::File> draft_file;  // of a draft model or an MTP head; may be null
  StayRules stay;
  std::string name;  // for the log
};

}  // namespace shoal
