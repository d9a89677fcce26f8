#include "engine/check/visit.h"

#include <sys/utsname.h>

#include <algorithm>

#include "engine/backend/devices.h"
#include "engine/base/error.h"
#include "engine/check/cases.h"
#include "engine/check/kernel_speeds.h"
#include "engine/check/made_up_model.h"
#include "engine/check/step_profile.h"
#include "engine/check/tuning.h"

namespace shoal::check {
namespace {

void report_versions(const Visit& visit, Findings& findings) {
  utsname system{};
  if (uname(&system) != 0) fail_with_errno("cannot ask for the kernel's release");
  findings.add({{"linux", std::string_view(system.release)},
                {"host_compiler", std::string_view(__VERSION__)}});
  const GpuList list = list_gpus();
  if (list.gpus.empty()) fail(list.why_none);
  const auto text = [](Release release) { return concat(release.major, ".", release.minor); };
  findings.add({{"runtime", list.runtime},
                {"release", text(list.runtime_release)},
                {"driver", text(list.driver_release)}});
  for (unsigned index = 0; const GpuInfo& gpu : list.gpus) {
    findings.add({{"gpu", index++},
                  {"name", gpu.name},
                  {"architecture", gpu.architecture},
                  {"pci_address", gpu.pci_address},
                  {"integrated", gpu.integrated},
                  {"bytes", gpu.total_bytes},
                  {"processors", gpu.processors},
                  {"lanes", gpu.lanes},
                  {"known_fault", known_fault(list, gpu)}});
  }
  if (visit.gpu >= list.gpus.size()) fail("there is no GPU ", visit.gpu);
}

// On the best variant and on the plainest, which between them run every kernel.
void run_cases(const Visit& visit, const std::vector<Case>& cases, Findings& findings) {
  const auto open = [&](GpuVariant variant) { return make_gpu_backend({visit.gpu, variant}); };
  Candidate best(open, {});
  Candidate plainest(open, GpuVariant::plainest());
  for (const Case& each : cases) {
    const Values expected = each.expected();
    findings.add(best.check(each, expected));
    KernelCheck fallback = plainest.check(each, expected);
    fallback.name += ", in the fallback";
    findings.add(fallback);
  }
}

void check_as_at_start_up(const Visit& visit, Findings& findings) {
  ModelConfig config = visit.config;
  // The experts' kernels are checked only for a model that has some.
  config.moe.experts = std::max(config.moe.experts, 1U);
  run_cases(visit, start_up_cases(config, visit.types), findings);
}

void check_real_widths(const Visit& visit, Findings& findings) {
  run_cases(visit, real_width_cases(visit.config, visit.types), findings);
}

// Of a prompt, of a short step, and of enough tokens for a graph to be captured and replayed.
Values logits_on(std::unique_ptr<Backend> backend, const Visit& visit, const ModelConfig& config,
                 WeightType type) {
  constexpr uint32_t kTokens = 4;
  const uint32_t prompt = std::min(70U, visit.depth());
  const uint32_t second = std::min(12U, prompt);
  const std::string device = backend->name();
  MadeUpModel model(*backend, config, type, prompt, prompt + second + kTokens);
  Values all = model.logits(0, prompt);
  append(all, model.logits(prompt, second));
  for (uint32_t token = 0; token < kTokens; ++token) {
    append(all, model.logits(prompt + second + token, 1));
  }
  if (backend->name() != device) fail("a graph could not be captured");
  return all;
}

void check_graphs(const Visit& visit, Findings& findings) {
  const auto logits = [&](GpuVariant variant) {
    return logits_on(make_gpu_backend({visit.gpu, variant}), visit, with_short_reach(visit.config),
                     WeightType::kQ4_K);
  };
  const Values launched = logits({.graphs = false});
  findings.add(
      KernelCheck{"replayed steps against launched ones", relative_error(logits({}), launched), 0});
  GpuVariant plain = GpuVariant::plainest();
  plain.matrix_cores = true;
  findings.add(KernelCheck{"the plainest kernels against the usual ones",
                           relative_error(logits(plain), launched), 0});
}

// Made-up weights are chaotic once activations are rounded to int8, so these are floats. The model
// is cut to what a CPU soon runs.
void check_whole_model(const Visit& visit, Findings& findings) {
  const ModelConfig config = cut_down(visit.config);
  const Values on_gpu = logits_on(make_gpu_backend({visit.gpu}), visit, config, WeightType::kF16);
  const Values on_cpu = logits_on(make_cpu_backend(), visit, config, WeightType::kF16);
  findings.add(KernelCheck{concat(config.layers(), " layers in F16 against the CPU"),
                           relative_error(on_gpu, on_cpu, Errors::kRootMeanSquare), kHalfError});
}

void report_tuning(const Visit& visit, Findings& findings) {
  const Tuning tuning = tune_gpu({visit.gpu});
  for (const KernelCheck& failure : tuning.failures) findings.add(failure);
  for (const FeatureTimes& each : tuning.times) {
    findings.add({{"feature", each.feature},
                  {"seconds_with", each.seconds_with},
                  {"seconds_without", each.seconds_without}});
  }
  const DeviceSpeed speed = make_gpu_backend({visit.gpu, tuning.variant})->measure_speed();
  findings.add({{"does_without", tuning.variant.what_it_lacks()},
                {"decode_bytes_per_second", speed.decode_bytes_per_second},
                {"prefill_multiply_adds_per_second", speed.prefill_multiply_adds_per_second},
                {"seconds_per_block", speed.seconds_per_block},
                {"seconds_per_wait", speed.seconds_per_wait},
                {"seconds_per_exchange", speed.seconds_per_exchange}});
}

DeviceSpeed report_limits(const Visit& visit, Findings& findings) {
  const DeviceSpeed speed = make_gpu_backend({visit.gpu})->measure_speed();
  findings.add({{"peak_bytes_per_second", speed.peak_bytes_per_second},
                {"peak_multiply_adds_per_second", speed.peak_multiply_adds_per_second}});
  return speed;
}

void time_types(const Visit& visit, Findings& findings) {
  const double peak = report_limits(visit, findings).peak_bytes_per_second;
  const std::unique_ptr<Backend> backend = make_gpu_backend({visit.gpu});
  for (const KernelSpeed& each :
       time_kernels(*backend, visit.config, visit.types, visit.timed_bytes)) {
    findings.add({{"name", each.name},
                  {"bytes_per_second", each.bytes_per_second},
                  {"share_of_bandwidth", each.bytes_per_second / peak}});
  }
}

void time_kernels_of_steps(const Visit& visit, Findings& findings) {
  const DeviceSpeed peak = report_limits(visit, findings);
  for (const uint32_t tokens : {1U, std::min(512U, visit.longest_step)}) {
    for (const KernelTime& each :
         profile_step(gpu::open_device(visit.gpu), visit.config, tokens, visit.depth())) {
      findings.add({{"tokens", tokens},
                    {"name", each.name},
                    {"launches", each.launches},
                    {"seconds", each.seconds},
                    {"share_of_bandwidth", each.bytes / each.seconds / peak.peak_bytes_per_second},
                    {"share_of_multiply_adds",
                     each.multiply_adds / each.seconds / peak.peak_multiply_adds_per_second}});
    }
  }
}

void time_steps(const Visit& visit, Findings& findings) {
  const double peak = report_limits(visit, findings).peak_bytes_per_second;
  const std::unique_ptr<Backend> backend =
      make_gpu_backend({visit.gpu, tune_gpu({visit.gpu}).variant});
  MadeUpModel model(*backend, visit.config, WeightType::kQ4_K, visit.longest_step,
                    visit.depth() + visit.longest_step);
  findings.add(
      {{"weight_bytes_of_a_token", model.token_bytes()},
       {"tokens_per_second_at_the_bandwidth", peak / static_cast<double>(model.token_bytes())}});
  for (const uint32_t position : {1U, visit.depth()}) {
    model.read_prompt(position);
    for (uint32_t tokens = 1; tokens <= visit.longest_step; tokens *= 2) {
      findings.add({{"position", position},
                    {"tokens", tokens},
                    {"tokens_per_second", tokens / model.step_seconds(position, tokens)}});
    }
  }
}

constexpr VisitStage kStages[] = {{"versions", report_versions}, {"start-up", check_as_at_start_up},
                                  {"widths", check_real_widths}, {"graphs", check_graphs},
                                  {"model", check_whole_model},  {"tuning", report_tuning},
                                  {"types", time_types},         {"kernels", time_kernels_of_steps},
                                  {"steps", time_steps}};

}  // namespace

std::span<const VisitStage> visit_stages() { return kStages; }

}  // namespace shoal::check
