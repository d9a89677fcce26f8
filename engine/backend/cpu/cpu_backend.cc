// The threaded CPU back end. The heavy operations are in products.h, mixers.h and streams.h.
#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "engine/backend/cpu/mixers.h"
#include "engine/backend/cpu/processor.h"
#include "engine/backend/cpu/products.h"
#include "engine/backend/cpu/router.h"
#include "engine/backend/cpu/speed.h"
#include "engine/backend/cpu/streams.h"
#include "engine/backend/cpu/tiles.h"
#include "engine/backend/devices.h"
#include "engine/backend/host_backend.h"

namespace shoal::cpu {
namespace {

constexpr unsigned kMaxThreads = 1024;

void rotate_pairs(const Rotation& rotation, size_t row, float* head) {
  const float* angles = rotation.angles.row(row);
  const size_t pairs = rotation.angles.width / 2;
  const size_t step = rotation.adjacent ? 2 : 1;
  const size_t partner = rotation.adjacent ? 1 : pairs;
  const float way = rotation.backwards ? -1 : 1;
  float* turning = head + rotation.first;
  for (size_t n = 0; n < pairs; ++n) {
    const float a = turning[n * step];
    const float b = turning[n * step + partner];
    const float sine = way * angles[pairs + n];
    turning[n * step] = a * angles[n] - b * sine;
    turning[n * step + partner] = a * sine + b * angles[n];
  }
}

class CpuBackend final : public HostBackend {
 public:
  CpuBackend(unsigned threads, std::string instruction_set, Observer* observer)
      : instruction_set_(std::move(instruction_set)),
        observer_(observer),
        kernels_(kernels_for(instruction_set_)),
        pool_(threads) {}

  std::string name() const override {
    return concat("cpu (", instruction_set_, ", ", pool_.threads(),
                  pool_.threads() == 1 ? " thread)" : " threads)");
  }

  DeviceSpeed measure_speed() override { return cpu::measure_speed(*this, kernels_, pool_); }

  void reserve_workspace(uint64_t bytes) override {
    if (observer_ != nullptr) bytes *= 2;  // for the remainders
    if (bytes <= workspace_.size()) return;
    workspace_buffer_ = allocate(bytes);
    workspace_ = {workspace_buffer_->as<std::byte>(), bytes};
  }

  void load_rows(const Matrix& matrix, uint32_t place, uint32_t first_row,
                 std::span<const std::byte> blocks) override {
    const size_t row_bytes = encoded_size(matrix.shape.type, matrix.shape.columns);
    pool_.run_in_pieces(blocks.size(), kTileRows * row_bytes, [&](size_t begin, size_t end) {
      pack_tile(matrix.shape.type, row_bytes, blocks.subspan(begin, end - begin),
                tile_address(matrix, place, first_row + begin / row_bytes));
    });
  }

  void embed(const Matrix& table, uint32_t first_token, Rows output) override {
    context().each_row(output.count, output.width, [&](size_t row) {
      const uint32_t index = batch().tokens[row] - first_token;
      const std::span<float> values(output.row(row), output.width);
      if (index < table.shape.rows) {
        decode_tile_row(table.shape.type, tile_address(table, 0, index), index % kTileRows, values);
      } else {
        std::ranges::fill(values, 0.0F);
      }
    });
  }

  void attend(const AttentionConfig& config, Rows queries, Rows keys, Rows values,
              const KvCache& cache, const Buffer* sinks, Rows output) override {
    cpu::attend(context(), batch(), config, queries, keys, values, cache, sinks, output);
  }

  void attend_both_ways(const AttentionConfig& config, Rows queries, Rows keys, Rows values,
                        Rows output) override {
    cpu::attend_both_ways(context(), batch(), config, queries, keys, values, output);
  }

  void record(Rows rows, const Records& records) override {
    cpu::record(context(), batch(), rows, records);
  }
  void pool(const Pooling& pooling, const PoolInputs& inputs, Rows output) override {
    cpu::pool(context(), batch(), pooling, inputs, output);
  }
  void pick(const Picking& picking, Rows queries, Rows head_weights, const Records& keys,
            const Buffer& picks) override {
    cpu::pick(context(), batch(), picking, queries, head_weights, keys, picks);
  }
  void attend_within(const AttentionConfig& config, Rows queries, const Reach& reach,
                     Rows output) override {
    cpu::attend_within(context(), batch(), config, queries, reach, output);
  }

  void convolve(Rows input, const Convolution& convolution, Rows output) override {
    cpu::convolve(context(), batch(), input, convolution, output);
  }

  void delta_rule(const DeltaNetConfig& config, const DeltaRuleInputs& inputs,
                  const RecurrentCache& cache, Rows output) override {
    cpu::delta_rule(context(), batch(), config, inputs, cache, output);
  }

  void norm(Rows input, const Buffer& weights, float epsilon, Rows output) override {
    context().each_row(input.count, input.width, [&](size_t row) {
      kernels_.norm(input.row(row), weights.as<float>(), input.width, epsilon, output.row(row));
    });
  }

  void layer_norm(Rows rows, const Buffer& weights, const Buffer& biases, float epsilon) override {
    context().each_row(rows.count, rows.width, [&](size_t row) {
      kernels_.layer_norm(rows.row(row), weights.as<float>(), biases.as<float>(), rows.width,
                          epsilon);
    });
  }

  void silu(Rows rows, float factor) override {
    context().each_row(rows.count, rows.width,
                       [&](size_t row) { kernels_.silu(rows.row(row), rows.width, factor); });
  }

  void gelu(Rows rows) override {
    context().each_row(rows.count, rows.width,
                       [&](size_t row) { kernels_.gelu(rows.row(row), rows.width); });
  }

  void add_squares(Rows input, float factor, Rows sums, uint32_t column) override {
    context().each_row(input.count, input.width, [&](size_t row) {
      const float* values = input.row(row);
      sums.row(row)[column] +=
          factor * std::transform_reduce(values, values + input.width, values, 0.0F);
    });
  }

  void norm_by(Rows rows, Rows mean_squares, uint32_t column, const Buffer& weights,
               float epsilon) override {
    context().each_row(rows.count, rows.width, [&](size_t row) {
      const float factor = 1 / std::sqrt(mean_squares.row(row)[column] + epsilon);
      std::transform(rows.row(row), rows.row(row + 1), weights.as<float>(), rows.row(row),
                     [factor](float value, float weight) { return value * factor * weight; });
    });
  }

  void project(Rows input, std::span<const Projection> projections) override {
    cpu::project(context(), input, projections);
  }

  void project_groups(Rows input, const Matrix& matrix, Rows output) override {
    cpu::project_groups(context(), input, matrix, output);
  }

  void rotate(const Rotation& rotation, Rows heads) override {
    context().each_row(heads.count, heads.width, [&](size_t row) {
      for (size_t index = 0; index < rotation.heads; ++index) {
        float* head = heads.row(row) + index * (heads.width / rotation.heads);
        if (rotation.norm != nullptr || rotation.norms_without_weights) {
          kernels_.norm(head, floats_or_null(rotation.norm), rotation.head_size, rotation.epsilon,
                        head);
        }
        rotate_pairs(rotation, row, head);
        if (!rotation.hadamard) continue;
        const uint32_t size = rotation.hadamard_size();
        for (uint32_t i = 0; i < rotation.head_size; i += size) kernels_.hadamard(head + i, size);
      }
    });
  }

  void feed_forward(const FeedForward& weights, Rows input, const Buffer* gate, Rows sum) override {
    cpu::feed_forward(context(), weights, input, gate, sum);
  }

  void route(Rows logits, const Routing& routing, const Buffer* bias, const Buffer& choices,
             const Buffer& picks) override {
    const size_t used = routing.used;
    const std::span all(choices.as<ExpertChoice>(), logits.count * used);
    context().each_row(logits.count, logits.width, [&](size_t row) {
      choose_experts({logits.row(row), logits.width}, routing, floats_or_null(bias),
                     all.subspan(row * used, used));
    });
    const auto instead = observer_ != nullptr ? observer_->overrule(all) : std::span<uint32_t>();
    for (size_t row = 0; row < instead.size() / used; ++row) {
      weigh_experts({logits.row(row), logits.width}, routing, &instead[row * used],
                    all.subspan(row * used, used));
    }
    for (const ExpertChoice& choice : all) ++picks.as<uint64_t>()[choice.expert];
  }

  void route_by_token(Rows logits, const Routing& routing, const Buffer& table,
                      const Buffer& choices, const Buffer& picks) override {
    const size_t used = routing.used;
    const std::span all(choices.as<ExpertChoice>(), logits.count * used);
    for (size_t row = 0; row < logits.count; ++row) {
      weigh_experts({logits.row(row), logits.width}, routing,
                    table.as<uint32_t>() + batch().tokens[row] * used,
                    all.subspan(row * used, used));
    }
    for (const ExpertChoice& choice : all) ++picks.as<uint64_t>()[choice.expert];
  }

  void run_experts(const ExpertBank& bank, Rows input, uint32_t used, const Buffer& choices,
                   Rows sum) override {
    cpu::run_experts(context(), bank, input,
                     {choices.as<ExpertChoice>(), size_t{input.count} * used}, sum);
  }

  void norm_streams(Rows streams, uint32_t count, const Buffer& weights, float epsilon,
                    Rows output) override {
    cpu::norm_streams(context(), streams, count, weights, epsilon, output);
  }
  void read_gated(Rows streams, Rows gates, Rows write_weights, Rows output) override {
    cpu::read_gated(context(), streams, gates, write_weights, output);
  }
  void read_balanced(Rows streams, const StreamBalance& balance, Rows write_weights,
                     Rows output) override {
    cpu::read_balanced(context(), streams, balance, write_weights, output);
  }
  void write_streams(Rows update, Rows weights, Rows streams) override {
    cpu::write_streams(context(), update, weights, streams);
  }
  void weigh_by_match(Rows keys, Rows queries, Rows value, Rows output) override {
    cpu::weigh_by_match(context(), keys, queries, value, output);
  }

 private:
  Context context() { return {kernels_, pool_, workspace_, observer_}; }

  std::string instruction_set_;
  Observer* observer_;
  Kernels kernels_;
  ThreadPool pool_;
  std::unique_ptr<Buffer> workspace_buffer_;
  std::span<std::byte> workspace_;
};

std::unique_ptr<Backend> make_backend(const CpuOptions& options, Observer* observer) {
  if (options.threads > kMaxThreads) {
    fail(options.threads, " threads are too many; the limit is ", kMaxThreads);
  }
  return std::make_unique<CpuBackend>(
      options.threads != 0 ? options.threads : default_thread_count(),
      options.instruction_set.empty() ? cpu_instruction_sets().front() : options.instruction_set,
      observer);
}

}  // namespace
}  // namespace shoal::cpu

namespace shoal {

std::unique_ptr<Backend> make_cpu_backend(const CpuOptions& options) {
  return cpu::make_backend(options, nullptr);
}

std::unique_ptr<Backend> make_observed_backend(unsigned threads, Observer& observer) {
  return cpu::make_backend({.threads = threads}, &observer);
}

}  // namespace shoal
