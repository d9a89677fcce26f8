#include "cli/commands/own_workers.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "cli/flags/link_flags.h"
#include "cli/process/devices.h"
#include "cli/process/loopback_names.h"
#include "cli/terminal/logging.h"
#include "engine/base/error.h"
#include "engine/base/numbers.h"
#include "proto/transport/log.h"

namespace shoal::cli {

OwnWorkers::OwnWorkers(const ClusterFlags& flags) : options_(flags.cluster) {
  options_.listen = listening_address("--cluster-listen", options_.listen);
  prepare_links(options_.security, options_.workers);
  LocalWorkerOptions local = flags.local;
  for (const std::string& argument : flags.gpu.arguments()) local.arguments.push_back(argument);
  const bool has_others = !options_.workers.empty() || !options_.listen.empty();
  std::vector<Device> devices;
  unsigned gpus = 0;
  if (local.count > 0 || !has_others) {
    devices = choose_devices(flags.devices);
    gpus = local.count > 0 ? start_children(local, devices) : start_one_for_each(local, devices);
  } else if (!flags.devices.empty()) {
    log_info("--device has no effect, since no worker is started here; add --local-workers");
  }

  if (has_others) {
    flags.offload.ignore_because("the planner places the model on workers started elsewhere");
  } else if (gpus == 0) {
    flags.offload.ignore_because("no GPU is in use");
  } else if (std::ranges::any_of(devices, [](const Device& device) { return !device.gpu; })) {
    flags.offload.ignore_because("--device makes the CPU a worker like the others");
  } else {
    // A GPU worker keeps a core busy while it waits.
    const unsigned free_cores = std::max(default_thread_count(), gpus + 1) - gpus;
    start_cpu_worker(local.threads != 0 ? local.threads : free_cores, 0);
    has_standby_ = true;
  }
}

ModelOptions OwnWorkers::options_for(const gguf::File& file, const ClusterFlags& flags) const {
  ModelOptions options = flags.model;
  options.plan = flags.plan_options();
  if (has_standby_) options.plan.offload = flags.offload.resolve(file, options_.workers.back());
  return options;
}

unsigned OwnWorkers::start_children(LocalWorkerOptions local, std::span<const Device> devices) {
  // Variables that they inherit, such as SHOAL_CONFIG and SHOAL_JOIN, are not meant for them.
  local.arguments.insert(local.arguments.end(),
                         {"--config=", "--log-level=" + log_level(),
                          logs_json() ? "--log-format=json" : "--log-format=text",
                          "--metrics-listen=", "--join=", "--advertise="});
  std::ranges::copy(link_arguments(options_.security), std::back_inserter(local.arguments));
  const bool any_gpu = std::ranges::any_of(devices, [](const Device& each) { return !!each.gpu; });
  unsigned gpus = 0;
  for (size_t child = 0; child < local.count; ++child) {
    const size_t place = child % devices.size();
    const Device& device = devices[place];
    gpus += device.gpu ? 1 : 0;
    std::vector<std::string>& own = local.own_arguments.emplace_back();
    // Left to choose, a child falls back to the CPU if the machine's one GPU does not open.
    own.push_back("--device=" + (device.was_named || devices.size() > 1 ? device.name : "auto"));
    if (!any_gpu || local.memory_bytes != 0) continue;
    // The planner shares out a card's memory, or the RAM, but knows nothing of a GTT's limit.
    const size_t sharers = ceil_div(local.count - place, devices.size());
    const bool divide = device.gpu && device.gpu->integrated && sharers > 1;
    own.push_back(concat("--memory=", divide ? device.memory().bytes / sharers : 0));
  }
  std::ranges::copy(children_.emplace_back(local).addresses(),
                    std::back_inserter(options_.workers));
  options_.restart = [this](const std::string& address) {
    return std::ranges::any_of(children_,
                               [&](LocalWorkers& some) { return some.replace(address); });
  };
  return gpus;
}

unsigned OwnWorkers::start_one_for_each(LocalWorkerOptions local, std::span<const Device> devices) {
  local.count = 1;
  unsigned gpus = 0;
  for (Device device : devices) {
    if (!device.gpu) {
      start_cpu_worker(local.threads, local.memory_bytes);
      continue;
    }
    // Told its device, a child ends where it would fall back to the CPU, and this process decides.
    const bool was_named = std::exchange(device.was_named, true);
    try {
      gpus += start_children(local, {&device, 1});
    } catch (const Error& error) {
      if (was_named) fail("cannot use ", device.name, ": ", error.what());
      log_warning("doing without ", device.name, ": ", error.what());
    }
  }
  if (gpus == 0 && in_process_.empty()) start_cpu_worker(local.threads, local.memory_bytes);
  return gpus;
}

void OwnWorkers::start_cpu_worker(unsigned threads, uint64_t memory_bytes) {
  WorkerOptions options{.memory_bytes = memory_bytes};
  options.security = options_.security;
  options_.workers.push_back(
      in_process_
          .emplace_back([threads] { return make_cpu_backend({.threads = threads}); }, options)
          .address());
}

}  // namespace shoal::cli
