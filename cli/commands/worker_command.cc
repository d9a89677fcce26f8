#include <spdlog/spdlog.h>

#include <optional>
#include <vector>

#include "cli/commands/commands.h"
#include "cli/flags/fault_flags.h"
#include "cli/flags/gpu_flags.h"
#include "cli/flags/link_flags.h"
#include "cli/process/devices.h"
#include "cli/process/local_workers.h"
#include "cli/process/loopback_names.h"
#include "cli/process/service_notice.h"
#include "cli/process/stop_signal.h"
#include "cli/process/worker_probes.h"
#include "worker/server.h"

namespace shoal::cli {
namespace {

// A coordinator dials the address that a joining worker gives it.
void warn_if_out_of_reach(const WorkerOptions& options) {
  if (options.join.empty() || !options.advertise.empty()) return;
  if (!parse_address(options.listen).is_loopback()) return;
  if (leads_to_own_machine(parse_address(options.join).host)) return;
  spdlog::warn(
      "{} is loopback, where a coordinator on another machine cannot reach this worker; "
      "give --listen this machine's network address",
      options.listen);
}

}  // namespace

void worker_command(Flags& flags) {
  WorkerOptions options{.listen = "127.0.0.1:50052"};
  std::string device = "auto";
  GpuFlags gpu;
  CpuOptions cpu;
  std::chrono::milliseconds drain_timeout = kDefaultDrainTimeout;
  std::string probe_address;
  auto keep_seconds = static_cast<uint32_t>(options.keep_weights.count());
  flags.group("Network");
  flags.value("--listen", "HOST:PORT", options.listen, "Where to listen; port 0 takes a free one");
  flags.value("--join", "HOST:PORT", options.join, "A coordinator's --cluster-listen address");
  flags.value("--advertise", "HOST:PORT", options.advertise,
              "The address that --join asks it to dial (default: --listen)");
  declare_drain_flag(flags, drain_timeout);
  flags.value("--metrics-listen", "HOST:PORT", probe_address,
              "Serve /live, /health and /metrics here, in plain HTTP");
  declare_link_flags(flags, options.security);
  flags.group("Device");
  flags.value("-dev,--device", "NAME", device, "auto, cpu, cuda:N or hip:N");
  gpu.declare(flags);
  flags.count("-t,--threads", cpu.threads, 0, "CPU threads (default: the physical cores)");
  flags.value("--instruction-set", "NAME", cpu.instruction_set,
              "avx512, avx2, neon or portable (default: the best that this processor has)");
  flags.size("--memory", options.memory_bytes,
             "The most memory to plan for, such as 24G (default: what is usable)");
  flags.group("Weights");
  flags.value("--model-dir", "DIR", options.model_dir, "Look here for a copy of the model");
  flags.value("--cache-dir", "DIR", options.cache_dir,
              "Keep received weights here (default: ~/.cache/shoal)");
  flags.size("--cache-size", options.cache_size,
             "The most disk space for them (default: four fifths of what is free)");
  flags.value("--keep-weights", "SECONDS", keep_seconds,
              "Keep them loaded this long for the next coordinator");
  flags.example("shoal worker --listen 10.0.0.2:50052 --tls-dir certs");
  flags.example("shoal worker --listen 10.0.0.3:50052 --insecure --join 10.0.0.1:50051");
  flags.example("shoal worker --listen 10.0.0.3:50053 --tls-dir certs --device cuda:1");
  flags.parse();
  options.keep_weights = std::chrono::seconds(keep_seconds);
  options.listen = listening_address("--listen", options.listen);
  probe_address = listening_address("--metrics-listen", probe_address);
  warn_if_out_of_reach(options);
  prepare_links(options.security, {options.join});

  catch_stop_signals();
  std::optional<WorkerProbes> probes;
  if (!probe_address.empty()) probes.emplace(parse_address(probe_address));
  std::vector<Device> devices = choose_devices({&device, 1});
  for (Device& each : devices) each.variant = gpu.variant();
  const OpenBackend open_backend = open_first(devices, cpu, options);
  WorkerServer server(open_backend, options);
  if (probes) probes->set_ready(true);
  announce_worker(server.address());
  notify_ready("listening on " + server.address());
  wait_for_stop_request();
  if (probes) probes->set_ready(false);
  notify_stopping();
  spdlog::info("the worker on {} is stopping", server.address());
  if (!server.drain(drain_timeout)) spdlog::warn("leaving a coordinator that still needs it");
}

}  // namespace shoal::cli
