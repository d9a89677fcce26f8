#include "cli/process/devices.h"

#include <algorithm>
#include <chrono>
#include <regex>

#include "cli/process/stop_signal.h"
#include "cli/process/tuning_record.h"
#include "engine/base/error.h"
#include "engine/base/join.h"
#include "engine/base/lower_case.h"
#include "engine/base/size_text.h"
#include "engine/check/self_check.h"
#include "engine/check/tuning.h"
#include "proto/transport/log.h"
#include "proto/wire/weights/cache_dir.h"

namespace shoal::cli {
namespace {

std::string names_of(std::span<const Device> devices) { return join(devices, &Device::name); }

std::vector<Device> choose_automatically() {
  const GpuList list = list_gpus();
  std::vector<Device> devices = devices_of(list);
  if (devices.empty()) {
    if (!list.runtime.empty()) log_warning("using the CPU, since ", list.why_none);
    return {Device{}};
  }
  // Beside a card, an integrated GPU is usually a small one for the desktop.
  const auto is_integrated = [](const Device& device) { return device.gpu->integrated; };
  if (!std::ranges::all_of(devices, is_integrated)) std::erase_if(devices, is_integrated);
  for (Device& device : devices) device.was_named = false;
  return devices;
}

// Takes llama.cpp's spellings too: none, CUDA0 and ROCm0.
Device find_device(const std::string& given) {
  const std::string name = lower_case(given);
  if (name == "cpu" || name == "none") return {};
  const auto [runtime, index] = parse_gpu_name(given);
  const GpuList list = list_gpus();
  const std::vector<Device> devices = devices_of(list);
  if (list.runtime == runtime && index < devices.size()) return devices[index];
  if (!list.runtime.empty() && list.runtime != runtime) {
    fail("there is no device ", given, ": this build is for ", list.runtime, ", not ", runtime);
  }
  fail("there is no device ", given, ": ",
       devices.empty() ? list.why_none : "this machine has " + names_of(devices));
}

// A GPU of an architecture that the build lacks opens well enough, and fails at its first kernel.
void run_a_kernel(Backend& backend) {
  const std::unique_ptr<Buffer> buffer = backend.allocate(2 * sizeof(float));
  const Rows one{buffer.get(), 1, 1};
  backend.add(one, 1, one);
  backend.finish();
}

// A GPU that cannot be tuned may still serve, since its kernels are checked for each model.
GpuVariant tuned_variant(const Device& device, const std::filesystem::path& cache_dir) {
  TuningRecord record(weights::cache_dir_or_default(cache_dir), list_gpus(), device.gpu.value());
  // Two workers that tuned at once would time each other.
  if (!record.try_lock()) log_info("waiting for another worker to tune ", device.name);
  while (!record.try_lock()) {
    if (stop_requested(std::chrono::milliseconds(100))) return device.variant;
  }
  if (std::optional<GpuVariant> remembered = record.read()) {
    for (const GpuFeature& feature : kGpuFeatures) {
      (*remembered).*feature.is_used &= device.variant.*feature.is_used;
    }
    return *remembered;
  }
  check::Tuning tuning;
  try {
    log_info("tuning ", device.name, ", once for this driver and build");
    tuning = check::tune_gpu({device.index, device.variant});
  } catch (const Error& error) {
    log_warning("cannot tune ", device.name, ": ", error.what());
    return device.variant;
  }
  // A fault may pass, and should be told of at each start while it lasts.
  if (!tuning.failures.empty()) {
    log_warning(device.name, " gave wrong answers in: ", tuning.failures.front().name);
    return tuning.variant;
  }
  try {
    // What it was told to do without has not been timed.
    if (device.variant == GpuVariant{}) record.write(tuning.variant);
  } catch (const Error& error) {
    log_warning(device.name, " will be tuned again at the next start: ", error.what());
  }
  return tuning.variant;
}

std::unique_ptr<Backend> open_for_model(const Device& device, const ModelLayout& layout) {
  check::CheckedBackend checked;
  try {
    checked = check::open_checked_gpu({device.index, device.variant}, layout.config,
                                      weight_types(layout));
  } catch (const Error& error) {
    fail(device.name, " failed its self check: ", error.what(), "; --device cpu does without it");
  }
  if (!checked.failures.empty()) {
    log_warning(device.name, " will do without its ", checked.variant.what_it_lacks(),
                ", after wrong answers in: ", checked.failures.front().name);
  }
  log_info(device.name, " passed ", checked.checks.size(), " checks of its kernels");
  return std::move(checked.backend);
}

}  // namespace

GpuName parse_gpu_name(const std::string& given) {
  const std::string name = lower_case(given);
  std::smatch parts;
  if (!std::regex_match(name, parts, std::regex(R"((cuda|hip|rocm):?(\d{1,4}))"))) {
    fail("--device: expected auto alone, or any of cpu, cuda:N and hip:N, not '", given, "'");
  }
  return {parts[1] == "cuda" ? "cuda" : "hip", static_cast<unsigned>(std::stoul(parts[2]))};
}

GpuMemory Device::memory() const {
  GpuInfo info = gpu.value();
  if (!info.integrated) info.free_bytes = free_gpu_bytes(index);
  return usable_gpu_memory(info);
}

std::vector<Device> devices_of(const GpuList& list) {
  std::vector<Device> devices;
  for (unsigned index = 0; index < list.gpus.size(); ++index) {
    devices.push_back({.name = concat(list.runtime, ":", index),
                       .gpu = list.gpus[index],
                       .index = index,
                       .known_fault = known_fault(list, list.gpus[index])});
  }
  return devices;
}

std::vector<Device> choose_devices(std::span<const std::string> names) {
  if (names.empty() || (names.size() == 1 && names[0] == "auto")) return choose_automatically();
  std::vector<Device> devices;
  for (const std::string& name : names) {
    Device device = find_device(name);
    if (std::ranges::count(devices, device.name, &Device::name) > 0) {
      fail("--device names ", device.name, " twice");
    }
    devices.push_back(std::move(device));
  }
  return devices;
}

OpenBackend open_gpu(Device device, WorkerOptions& options) {
  if (!device.known_fault.empty()) log_warning(device.known_fault);
  try {
    run_a_kernel(*make_gpu_backend({device.index}));
    device.variant = tuned_variant(device, options.cache_dir);
    const auto open = [device] { return make_gpu_backend({device.index, device.variant}); };
    const std::unique_ptr<Backend> backend = open();
    const GpuMemory memory = device.memory();
    log_info(device.name, " is ", backend->name(), ", with ",
             size_text(static_cast<double>(memory.bytes)), " of ", memory.pool_name(), " usable");
    options.gpu_memory = memory;
    options.allocation_granule = device.gpu.value().allocation_granule;
    options.open_checked = [device](const ModelLayout& layout) {
      return open_for_model(device, layout);
    };
    return open;
  } catch (const Error& error) {
    if (device.was_named) fail("cannot use ", device.name, ": ", error.what());
    log_warning("doing without ", device.name, ": ", error.what());
    return nullptr;
  }
}

OpenBackend open_first(std::span<const Device> devices, const CpuOptions& cpu,
                       WorkerOptions& options) {
  for (const Device& device : devices) {
    if (!device.gpu) break;
    OpenBackend open = open_gpu(device, options);
    if (!open) continue;
    if (&device != &devices.back()) {
      log_info("a worker has one device; start another with --device for each of ",
               names_of({&device + 1, devices.data() + devices.size()}));
    }
    return open;
  }
  return [cpu] { return make_cpu_backend(cpu); };
}

}  // namespace shoal::cli
