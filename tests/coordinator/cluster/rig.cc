#include "tests/coordinator/cluster/rig.h"

#include <algorithm>
#include <cmath>
#include <thread>

#include "engine/backend/devices.h"

namespace shoal::testing {

Asking::Asking(Generator& generator, const GenerationRequest& request, Pace pace) {
  state_->pace = pace;
  id = generator.submit(request, [state = state_](GenerationEvent event) {
    std::unique_lock lock(state->mutex);
    if (event.sample) {
      state->answer.tokens.push_back(event.sample->token);
      state->answer.logits.push_back(std::move(event.sample->logits));
    }
    state->answer.finish = event.finish;
    state->answer.error = event.error;
    state->changed.notify_all();
    state->changed.wait_for(lock, std::chrono::milliseconds(50),
                            [&] { return state->pace == Pace::kFull; });
  });
}

void Asking::wait_for_tokens(size_t count) {
  std::unique_lock lock(state_->mutex);
  const auto done = [&] { return state_->answer.finish || state_->answer.tokens.size() >= count; };
  if (!state_->changed.wait_for(lock, kPatience, done)) fail("a request hangs");
}

Answer Asking::answer() {
  {
    const std::scoped_lock lock(state_->mutex);
    state_->pace = Pace::kFull;
    state_->changed.notify_all();
  }
  wait_for_tokens(SIZE_MAX);
  return state_->answer;
}

bool Asking::finished() {
  const std::scoped_lock lock(state_->mutex);
  return state_->answer.finish.has_value();
}

GenerationRequest request(uint32_t prompt_tokens, uint32_t max_tokens, uint64_t seed) {
  GenerationRequest request{.sampling = {.presence_penalty = 0.5F, .seed = seed},
                            .max_tokens = max_tokens,
                            .all_logits = true};
  for (uint32_t i = 0; i < prompt_tokens; ++i) {
    request.prompt.push_back(static_cast<Token>(1 + (seed * 101 + i * i * 7) % 900));
  }
  return request;
}

Answer ask(Generator& generator, const GenerationRequest& request) {
  return Asking(generator, request).answer();
}

void wait_until(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) fail("waited in vain");
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

void wait_for_detail(const Cluster& cluster, const std::string& text) {
  wait_until([&] { return cluster.status().detail.find(text) != std::string::npos; });
}

size_t count_ready(const Cluster& cluster) {
  return std::ranges::count(cluster.status().workers, WorkerState::kReady, &WorkerStatus::state);
}

float largest_difference(const std::vector<float>& left, const std::vector<float>& right) {
  if (left.empty() || left.size() != right.size()) return INFINITY;
  float largest = 0;
  for (size_t i = 0; i < left.size(); ++i) {
    const float difference = std::abs(left[i] - right[i]);
    largest = std::isnan(difference) ? INFINITY : std::max(largest, difference);
  }
  return largest;
}

std::unique_ptr<WorkerServer> start_worker(WorkerOptions options, const TempDir& cache) {
  options.speed = DeviceSpeed{1e8, 1e9, 1e8, 1e9, 1e9};
  options.cache_dir = cache.path();
  return std::make_unique<WorkerServer>([] { return make_cpu_backend({.threads = 1}); }, options);
}

Rig::Rig(const std::filesystem::path& path, size_t worker_count)
    : file(path),
      options{.cache_dir = cache.path(),
              .faults = {.grace_period = {}, .grace_per_gb = {}, .recovery_timeout = kPatience}},
      model{.plan = {.split = Split::kLayers,
                     .context_tokens = 1024,
                     .slots = 4,
                     .step_tokens = 32,
                     .key_type = CacheType::kF32,
                     .value_type = CacheType::kF32,
                     .snapshots = {.per_slot = 0}}} {
  for (size_t i = 0; i < worker_count; ++i) add_worker();
}

std::string Rig::add_worker(const WorkerOptions& worker_options) {
  std::string address = workers.emplace_back(start_worker(worker_options, cache))->address();
  if (worker_options.join.empty()) options.workers.push_back(address);
  return address;
}

Cluster& Rig::start() {
  stop();
  coordinator = std::make_unique<Coordinator>(options, std::vector<HostedModel>{{&file, model}});
  cluster = &coordinator->cluster();
  return *cluster;
}

std::string Rig::start_listening() {
  start();
  return coordinator->listen_address();
}

void Rig::stop() {
  cluster = nullptr;
  coordinator.reset();
}

Cluster& Rig::ready() {
  if (!start().wait_until_ready(kPatience)) fail("not ready: ", cluster->status().detail);
  return *cluster;
}

}  // namespace shoal::testing
