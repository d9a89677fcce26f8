#include "engine/check/step_profile.h"

#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <map>
#include <typeinfo>
#include <utility>
#include <variant>

#include "engine/backend/timing.h"
#include "engine/base/error.h"
#include "engine/check/made_up_model.h"

namespace shoal::check {
namespace {

using gpu::Command;

// A device that also keeps the commands which are started on it.
class Recorder final : public gpu::Device {
 public:
  Recorder(gpu::Device& device, std::vector<Command>& started)
      : device_(device), started_(started) {}

  const GpuInfo& info() const override { return device_.info(); }
  std::unique_ptr<Buffer> allocate(Memory memory, uint64_t bytes) override {
    return device_.allocate(memory, bytes);
  }
  std::unique_ptr<gpu::Event> make_event() override { return device_.make_event(); }
  void start(std::span<const Command> commands) override {
    started_.insert(started_.end(), commands.begin(), commands.end());
    device_.start(commands);
  }
  void start_copy(const gpu::Copy& copy) override { device_.start_copy(copy); }
  std::unique_ptr<gpu::Graph> capture(std::span<const Command> commands) override {
    return device_.capture(commands);
  }
  void wait() override { device_.wait(); }
  void watch(uint32_t& flag, uint32_t number) override { device_.watch(flag, number); }

 private:
  gpu::Device& device_;
  std::vector<Command>& started_;
};

// A visitor of Commands, which names one launch and counts its work.
struct Describer {
  uint32_t depth, experts;

  template <typename Other>
  KernelTime operator()(const Other& /*command*/) const {
    const std::unique_ptr<char, void (*)(void*)> whole(
        abi::__cxa_demangle(typeid(Other).name(), nullptr, nullptr, nullptr), std::free);
    const std::string name = whole.get();
    return {name.substr(name.rfind(':') + 1)};
  }
  KernelTime operator()(const gpu::Product& c) const {
    const uint32_t rows = c.matrix_rows();
    uint32_t matrices = c.routing.choices != nullptr ? c.tokens : c.groups;
    // Grouped choices read an expert once, and are taken to be spread evenly.
    if (c.routing.jobs != nullptr) matrices = std::min(matrices, experts);
    return {.name = concat("Product, ", matrices, " of ", rows, " x ", c.columns, " in ",
                           type_info(c.type).name),
            .bytes = 1.0 * matrices * rows * c.row_bytes,
            .multiply_adds = 1.0 * c.tokens * c.groups * rows * c.columns};
  }
  KernelTime operator()(const gpu::MixedProduct& c) const {
    return {.name = concat("MixedProduct, ", c.experts(), " of ", c.rows, " x ", c.columns, " in ",
                           type_info(c.type).name),
            .bytes = 1.0 * c.count * c.experts() * c.rows * c.row_bytes,
            .multiply_adds = 1.0 * c.count * c.experts() * c.rows * c.columns};
  }
  KernelTime operator()(const gpu::Attend& c) const {
    const uint32_t rows = c.step.row_count;
    const double pairs = rows * (depth + (rows + 1) / 2.0);  // of a query and a key
    const uint64_t values = uint64_t{depth + rows} * c.cache.heads * c.cache.head_size;
    return {.name = "Attend",
            .bytes = static_cast<double>(cache_bytes(c.cache.key_type, values) +
                                         cache_bytes(c.cache.value_type, values)),
            .multiply_adds = 2 * pairs * c.heads * c.cache.head_size};
  }
  // These two take every token to see what the step's first does.
  KernelTime operator()(const gpu::AttendWithin& c) const {
    const uint32_t window =
        c.window_keys.own != nullptr ? std::min(depth, c.window_keys.places.kept) + 1 : 0;
    const uint32_t records =
        c.keys.rows != nullptr ? c.picking.count(c.keys.shape.visible_at(depth)) : 0;
    const uint32_t width = c.kv_heads * c.size;
    const auto bytes_of = [&](CacheType type) {
      return sizeof(float) * window * width + cache_bytes(type, uint64_t{records} * width);
    };
    const bool has_values = c.values != c.keys || c.window_values != c.window_keys;
    const uint64_t bytes = bytes_of(c.keys.type) + (has_values ? bytes_of(c.values.type) : 0);
    return {.name = "AttendWithin",
            .bytes = static_cast<double>(c.step.row_count * bytes),
            .multiply_adds = 2.0 * c.step.row_count * (window + records) * c.heads * c.size};
  }
  KernelTime operator()(const gpu::ScorePools& c) const {
    const uint64_t values = uint64_t{c.keys.shape.visible_at(depth)} * c.keys.shape.width;
    return {.name = "ScorePools",
            .bytes = static_cast<double>(cache_bytes(c.keys.type, values)),
            .multiply_adds = static_cast<double>(values * c.count * c.heads)};
  }
  KernelTime operator()(const gpu::DeltaRule& c) const {
    using enum gpu::DeltaRule::Phase;
    if (c.phase != kRecurrence)
      return {c.phase == kFactors ? "DeltaRule, factors" : "DeltaRule, gate"};
    // A state is both read and written.
    return {.name = "DeltaRule, recurrence",
            .bytes = 2.0 * sizeof(float) * c.value_heads * c.size * c.size};
  }
};

struct Kind {
  KernelTime time;
  std::vector<Command> commands;
  size_t last = 0;  // the place of its last launch in the step
};

}  // namespace

// A kind's launches run together as one graph. They are from all the layers, so each finds its
// weights in no cache, as in a step.
std::vector<KernelTime> profile_step(std::unique_ptr<gpu::Device> device, const ModelConfig& config,
                                     uint32_t tokens, uint32_t depth) {
  constexpr uint32_t kUsualStep = 512;
  std::vector<Command> step;
  const std::unique_ptr<Backend> backend =
      gpu::make_backend(std::make_unique<Recorder>(*device, step), {.graphs = false});
  MadeUpModel model(*backend, config, WeightType::kQ4_K,
                    std::max(tokens, std::min(depth, kUsualStep)), depth + tokens);
  model.read_prompt(depth);
  step.clear();
  model.draw(depth, tokens);

  std::map<std::string, Kind> kinds;
  for (size_t index = 0; index < step.size(); ++index) {
    const Command& command = step[index];
    if (std::holds_alternative<gpu::Copy>(command)) continue;
    const KernelTime one = std::visit(Describer{depth, config.moe.experts}, command);
    Kind& kind = kinds[one.name];
    kind.time = {one.name, kind.time.launches + 1, kind.time.bytes + one.bytes,
                 kind.time.multiply_adds + one.multiply_adds};
    kind.commands.push_back(command);
    kind.last = index;
  }

  std::vector<KernelTime> times;
  for (auto& [name, kind] : kinds) {
    // Kinds share their scratch, and one that follows experts' choices must find real ones there.
    // So the step is run up to where that kind last wants them.
    device->start(std::span(step).first(kind.last));
    device->wait();
    const std::unique_ptr<gpu::Graph> graph = device->capture(kind.commands);
    const std::function<void()> trial = [&] {
      graph->start();
      device->wait();
    };
    kind.time.seconds = median_seconds({&trial, 1}).front();
    times.push_back(kind.time);
  }
  std::ranges::sort(times, std::greater(), &KernelTime::seconds);
  return times;
}

}  // namespace shoal::check
