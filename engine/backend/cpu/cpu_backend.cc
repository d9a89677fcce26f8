// The threaded CPU back end. The heavy operations are in products.h and mixers.h.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/backend/cpu/mixers.h"
#include "engine/backend/cpu/processor.h"
#include "engine/backend/cpu/products.h"
#include "engine/backend/cpu/router.h"
#include "engine/backend/cpu/speed.h"
#include "engine/backend/cpu/tiles.h"
#include "engine/backend/devices.h"
#include "engine/backend/host_backend.h"

namespace shoal::cpu {
namespace {

constexpr unsigned kMaxThreads = 1024;

void rotate_pairs(const float* angles, size_t pairs, bool adjacent, float* head) {
  const size_t step = adjacent ? 2 : 1;
  const size_t partner = adjacent ? 1 : pairs;
  for (size_t n = 0; n < pairs; ++n) {
    const float a = head[n * step];
    const float b = head[n * step + partner];
    head[n * step] = a * angles[n] - b * angles[pairs + n];
    head[n * step + partner] = a * angles[pairs + n] + b * angles[n];
  }
}

class CpuBackend final : public HostBackend {
 public:
  CpuBackend(unsigned threads, std::string instruction_set)
      : instruction_set_(std::move(instruction_set)),
        kernels_(kernels_for(instruction_set_)),
        pool_(threads) {}

  std::string name() const override {
    return concat("cpu (", instruction_set_, ", ", pool_.threads(),
                  pool_.threads() == 1 ? " thread)" : " threads)");
  }

  DeviceSpeed measure_speed() override { return cpu::measure_speed(*this, kernels_, pool_); }

  void reserve_workspace(uint64_t bytes) override {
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
              const KvCache& cache, Rows output) override {
    cpu::attend(context(), batch(), config, queries, keys, values, cache, output);
  }

  void convolve(Rows input, const Buffer& kernel, const RecurrentCache& cache,
                Rows output) override {
    cpu::convolve(context(), batch(), input, kernel, cache, output);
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

  void rotate(const Rotation& rotation, Rows heads) override {
    context().each_row(heads.count, heads.width, [&](size_t row) {
      for (size_t index = 0; index < rotation.heads; ++index) {
        float* head = heads.row(row) + index * (heads.width / rotation.heads);
        if (rotation.norm != nullptr) {
          kernels_.norm(head, rotation.norm->as<float>(), rotation.head_size, rotation.epsilon,
                        head);
        }
        rotate_pairs(rotation.angles.row(row), rotation.angles.width / 2, rotation.adjacent, head);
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
      choose_experts({logits.row(row), logits.width}, routing,
                     bias != nullptr ? bias->as<float>() : nullptr, all.subspan(row * used, used));
    });
    for (const ExpertChoice& choice : all) ++picks.as<uint64_t>()[choice.expert];
  }

  void run_experts(const ExpertBank& bank, Rows input, uint32_t used, const Buffer& choices,
                   Rows sum) override {
    cpu::run_experts(context(), bank, input,
                     {choices.as<ExpertChoice>(), size_t{input.count} * used}, sum);
  }

 private:
  Context context() { return {kernels_, pool_, workspace_}; }

  std::string instruction_set_;
  Kernels kernels_;
  ThreadPool pool_;
  std::unique_ptr<Buffer> workspace_buffer_;
  std::span<std::byte> workspace_;
};

}  // namespace
}  // namespace shoal::cpu

namespace shoal {

std::unique_ptr<Backend> make_cpu_backend(const CpuOptions& options) {
  if (options.threads > cpu::kMaxThreads) {
    fail(options.threads, " threads are too many; the limit is ", cpu::kMaxThreads);
  }
  return std::make_unique<cpu::CpuBackend>(
      options.threads != 0 ? options.threads : default_thread_count(),
      options.instruction_set.empty() ? cpu_instruction_sets().front() : options.instruction_set);
}

}  // namespace shoal
