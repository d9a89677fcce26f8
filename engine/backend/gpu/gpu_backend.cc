// The back end's operations as commands. Plain C++: the same code drives CUDA, HIP and the
// emulator.
#include <algorithm>
#include <utility>

#include "engine/backend/gpu/device.h"
#include "engine/backend/gpu/mixers.h"
#include "engine/backend/gpu/multiplier.h"
#include "engine/backend/gpu/queue.h"
#include "engine/backend/gpu/sparse_attention.h"
#include "engine/backend/gpu/speed.h"
#include "engine/backend/gpu/stream_mixer.h"
#include "engine/backend/gpu/transfers.h"
#include "engine/base/error.h"

namespace shoal::gpu {
namespace {

// The shapes of longer prefill seldom recur, and its launches hide behind its work.
constexpr uint32_t kMostReplayedRows = 32;

Route routing_of(Rows logits, const Routing& routing, const Buffer* bias, const Buffer& choices,
                 const Buffer& picks) {
  return {logits.row(0),        floats_or_null(bias), choices.as<ExpertChoice>(),
          picks.as<uint64_t>(), logits.count,         logits.width,
          routing.used,         routing.score,        routing.scale};
}

class GpuBackend final : public Backend {
 public:
  GpuBackend(std::unique_ptr<Device> device, GpuVariant variant)
      : device_(std::move(device)),
        queue_(*device_, variant.graphs),
        transfers_(*device_, queue_),
        variant_(variant),
        table_(queue_),
        scratchpad_(queue_) {}

  std::string name() const override {
    GpuVariant now = variant_;
    now.graphs = queue_.uses_graphs();
    now.relays = uses_relays();
    const std::string lacks = now.what_it_lacks();
    return concat(device_->info().name, " (", device_->info().architecture,
                  lacks.empty() ? "" : ", without ", lacks, ")");
  }
  DeviceSpeed measure_speed() override {
    return gpu::measure_speed(*this, queue_, device_->info());
  }

  std::unique_ptr<Buffer> allocate(uint64_t bytes) override {
    scratchpad_.drop_copy();  // whose buffer may have been at the same address
    return queue_.allocate(bytes);
  }
  void upload(std::span<const std::byte> from, const Buffer& to) override {
    scratchpad_.drop_copy_of(to);
    transfers_.upload(from, to.address());
  }
  void download_all(std::span<const Download> parts) override { transfers_.download(parts); }
  void copy(const Buffer& from, uint64_t from_offset, const Buffer& to, uint64_t to_offset,
            uint64_t bytes) override {
    scratchpad_.drop_copy_of(to);
    queue_.push(Copy{to.as<std::byte>() + to_offset, from.as<std::byte>() + from_offset, bytes});
  }
  void finish() override { transfers_.finish(); }

  bool downloads_are_costly() const override { return true; }
  void upload_beside(std::span<const std::byte> from, const Buffer& to) override {
    scratchpad_.drop_copy_of(to);
    transfers_.upload_beside(from, to.address());
  }
  void download_beside(std::span<const Download> parts, const std::function<void()>& use,
                       const std::function<void()>& work) override {
    transfers_.download(parts, work);
    use();
  }

  void exchange(Rows terms, const Relay& relay) override {
    const uint64_t count = uint64_t{terms.count} * terms.width;
    if (!uses_relays() || count > Mailbox::kMostValues) return Backend::exchange(terms, relay);
    scratchpad_.drop_copy_of(*terms.buffer);
    queue_.push_exchange(terms.row(0), static_cast<uint32_t>(count), relay);
  }
  void call_relays() override {
    if (queue_.has_exchanges()) queue_.submit();
  }
  void drop_relays() override { queue_.drop_exchanges(); }

  Matrix allocate_matrix(const MatrixShape& shape) override {
    return {shape, allocate(shape.stacked * place_bytes(shape))};
  }

  void load_rows(const Matrix& matrix, uint32_t place, uint32_t first_row,
                 std::span<const std::byte> blocks) override {
    const MatrixShape& shape = matrix.shape;
    const size_t stride = row_bytes(shape);
    const size_t tile_bytes = kTileRows * stride;
    // Pieces land in the workspace's halves by turns: one arrives while the other is packed.
    scratchpad_.drop_copy();
    Workspace workspace = scratchpad_.workspace();
    const size_t half = workspace.room() / 2 / Workspace::kAlignment * Workspace::kAlignment;
    if (tile_bytes > half)
      fail("the GPU's workspace is too small to load rows of ", stride, " bytes");
    const size_t at_once =
        std::max<size_t>(std::min(half, Transfers::kPieceBytes) / tile_bytes, 1) * tile_bytes;
    auto* halves = workspace.take<std::byte>(2 * half);
    if (!std::exchange(loading_, true)) transfers_.fence();
    std::byte* tiles =
        matrix.storage->as<std::byte>() + place * place_bytes(shape) + first_row * stride;
    for (size_t done = 0; done < blocks.size(); done += at_once) {
      const size_t bytes = std::min(at_once, blocks.size() - done);
      std::byte* staged = halves + pieces_loaded_++ % 2 * half;
      transfers_.send(blocks.subspan(done, bytes), staged);
      transfers_.fence();  // the next piece may overtake this one's packing, but no earlier
      queue_.push(PackTiles{shape.type, staged, tiles + done, static_cast<uint32_t>(bytes / stride),
                            shape.columns, shape.columns / type_info(shape.type).block_values});
      queue_.submit();
    }
  }

  void reserve_workspace(uint64_t bytes) override {
    scratchpad().reserve(bytes - std::min(bytes, StepTable::kBytes));
  }

  void begin_step(const Batch& batch) override {
    const bool only_decodes = batch.rows() == batch.segments.size();
    queue_.expect_repeats(batch.commands.empty() &&
                          (only_decodes || batch.rows() <= kMostReplayedRows));
    table_.describe(batch, transfers_);
  }

  void embed(const Matrix& table, uint32_t first_token, Rows output) override {
    push(Embed{table.shape.type, table_.step(), table.storage->as<std::byte>(), output.row(0),
               first_token, table.shape.rows, table.shape.columns, row_bytes(table.shape)});
  }

  void select_outputs(Rows input, Rows output) override {
    push(SelectOutputs{table_.step(), input.row(0), output.row(0), output.count, output.width});
  }

  void attend(const AttentionConfig& config, Rows queries, Rows keys, Rows values,
              const KvCache& cache, const Buffer* sinks, Rows output) override {
    mixers().attend(config, queries, keys, values, cache, sinks, output);
  }
  void rotate(const Rotation& rotation, Rows heads) override { mixers().rotate(rotation, heads); }
  void rotate_and_attend(const Rotation& of_queries, const Rotation& of_keys,
                         const AttentionConfig& config, Rows queries, Rows keys, Rows values,
                         const KvCache& cache, const Buffer* sinks, Rows output) override {
    mixers().rotate_and_attend(of_queries, of_keys, config, queries, keys, values, cache, sinks,
                               output);
  }

  void record(Rows rows, const Records& records) override { sparse().record(rows, records); }
  void pool(const Pooling& pooling, const PoolInputs& inputs, Rows output) override {
    sparse().pool(pooling, inputs, output);
  }
  void pick(const Picking& picking, Rows queries, Rows head_weights, const Records& keys,
            const Buffer& picks) override {
    sparse().pick(picking, queries, head_weights, keys, picks);
  }
  void attend_both_ways(const AttentionConfig& config, Rows queries, Rows keys, Rows values,
                        Rows output) override {
    push(AttendBothWays{table_.step(), queries.row(0), keys.row(0), values.row(0), output.row(0),
                        queries.count, config.heads, config.kv_heads, config.head_size,
                        config.score_scale()});
  }

  void attend_within(const AttentionConfig& config, Rows queries, const Reach& reach,
                     Rows output) override {
    sparse().attend(config, queries, reach, output);
  }

  void remember(const Recent& rows) override { mixers().remember(rows); }
  void convolve(Rows input, const Convolution& kernel, Rows output) override {
    mixers().convolve(input, kernel, output);
  }
  void delta_rule(const DeltaNetConfig& config, const DeltaRuleInputs& inputs,
                  const RecurrentCache& cache, Rows output) override {
    mixers().delta_rule(config, inputs, cache, output);
  }
  void convolve_and_recur(Rows input, const Convolution& kernel, const DeltaNetConfig& config,
                          const DeltaRuleInputs& inputs, const RecurrentCache& cache,
                          Rows output) override {
    mixers().convolve_and_recur(input, kernel, config, inputs, cache, output);
  }

  void norm(Rows input, const Buffer& weights, float epsilon, Rows output) override {
    queue_.push(Norm{input.row(0), weights.as<float>(), output.row(0),
                     scratchpad().keep_copy_of({output.buffer, input.count, input.width}),
                     input.count, input.width, epsilon});
  }

  void layer_norm(Rows rows, const Buffer& weights, const Buffer& biases, float epsilon) override {
    scratchpad_.drop_copy_of(*rows.buffer);
    queue_.push(LayerNorm{rows.row(0), weights.as<float>(), biases.as<float>(), rows.count,
                          rows.width, epsilon});
  }

  void add_squares(Rows input, float factor, Rows sums, uint32_t column) override {
    push(AddSquares{input.row(0), sums.row(0) + column, input.count, input.width, sums.width,
                    factor});
  }

  void norm_by(Rows rows, Rows mean_squares, uint32_t column, const Buffer& weights,
               float epsilon) override {
    push(NormBy{rows.row(0), mean_squares.row(0) + column, weights.as<float>(), rows.count,
                rows.width, mean_squares.width, epsilon});
  }

  void add(Rows addend, float factor, Rows sum) override {
    push(Add{addend.row(0), sum.row(0), uint64_t{sum.count} * sum.width, factor});
  }

  void scale(Rows rows, float factor) override {
    push(Scale{rows.row(0), uint64_t{rows.count} * rows.width, factor});
  }

  void silu(Rows rows, float factor) override {
    queue_.push(Silu{rows.row(0), scratchpad().keep_copy_of(rows),
                     uint64_t{rows.count} * rows.width, factor});
  }

  void gelu(Rows rows) override { push(Gelu{rows.row(0), uint64_t{rows.count} * rows.width}); }

  void route(Rows logits, const Routing& routing, const Buffer* bias, const Buffer& choices,
             const Buffer& picks) override {
    scratchpad_.drop_copy_of(choices);
    queue_.push(routing_of(logits, routing, bias, choices, picks));
  }
  void route_by_token(Rows logits, const Routing& routing, const Buffer& table,
                      const Buffer& choices, const Buffer& picks) override {
    scratchpad_.drop_copy_of(choices);
    queue_.push(RouteByToken{routing_of(logits, routing, nullptr, choices, picks), table_.step(),
                             table.as<uint32_t>()});
  }

  void shortlist(Rows logits, const Shortlists& lists) override {
    scratchpad_.drop_copy();
    Workspace room = scratchpad().workspace();
    const uint32_t spans = ceil_div(logits.width, Shortlist::kSpanTokens);
    const auto at_once = static_cast<uint32_t>(
        std::clamp<uint64_t>(room.room() / (spans * sizeof(SpanSummary)), 1, logits.count));
    auto* summaries = room.take<SpanSummary>(uint64_t{at_once} * spans);
    for (size_t row = 0; row < logits.count; row += at_once) {
      const Shortlist command{logits.row(row),
                              lists.named->as<Token>() + row * lists.length,
                              summaries,
                              lists.entries->as<TokenLogit>() + row * 2 * lists.length,
                              lists.sums->as<float>() + row,
                              std::min(at_once, static_cast<uint32_t>(logits.count - row)),
                              logits.width,
                              lists.length};
      queue_.push(SummariseSpans{command});
      queue_.push(command);
    }
  }

  void project(Rows input, std::span<const Projection> projections) override {
    multiplier().project(input, projections);
  }
  void project_groups(Rows input, const Matrix& matrix, Rows output) override {
    multiplier().project_groups(input, matrix, output);
  }
  void feed_forward(const FeedForward& weights, Rows input, const Buffer* gate, Rows sum) override {
    multiplier().feed_forward(weights, input, gate, sum);
  }
  void run_experts(const ExpertBank& bank, Rows input, uint32_t used, const Buffer& choices,
                   Rows sum) override {
    multiplier().run_experts(bank, input, used, choices, sum);
  }
  void run_experts_and_shared(const ExpertBank& bank, const FeedForward& shared, Rows input,
                              uint32_t used, const Buffer& choices, const Buffer* gate,
                              Rows sum) override {
    if (multiplier().can_share(bank, shared, input.count, used)) {
      return multiplier().run_few_experts(bank, &shared, input, used, choices, gate, sum);
    }
    Backend::run_experts_and_shared(bank, shared, input, used, choices, gate, sum);
  }

  void fill_streams(Rows input, Rows streams) override { stream_mixer().fill(input, streams); }
  void norm_streams(Rows streams, uint32_t count, const Buffer& weights, float epsilon,
                    Rows output) override {
    stream_mixer().norm(streams, count, weights, epsilon, output);
  }
  void read_gated(Rows streams, Rows gates, Rows write_weights, Rows output) override {
    stream_mixer().read_gated(streams, gates, write_weights, output);
  }
  void read_balanced(Rows streams, const StreamBalance& balance, Rows write_weights,
                     Rows output) override {
    stream_mixer().read_balanced(streams, balance, write_weights, output);
  }
  void write_streams(Rows update, Rows weights, Rows streams) override {
    stream_mixer().write(update, weights, streams);
  }
  void weigh_by_match(Rows keys, Rows queries, Rows value, Rows output) override {
    stream_mixer().weigh_by_match(keys, queries, value, output);
  }

 private:
  // Partners that have kept a kernel waiting too long may well do so again.
  bool uses_relays() const { return variant_.relays && !queue_.has_lost_a_step(); }

  // A whole operation, which may write to any rows.
  void push(const Command& command) {
    scratchpad_.drop_copy();
    queue_.push(command);
  }

  // For an operation whose kernels use its memory.
  Scratchpad& scratchpad() {
    loading_ = false;
    return scratchpad_;
  }
  Multiplier multiplier() { return {queue_, scratchpad(), variant_, device_->info().processors}; }
  Mixers mixers() { return {queue_, scratchpad(), table_, variant_, device_->info().processors}; }
  SparseAttention sparse() { return {queue_, scratchpad(), table_.step(), variant_}; }
  StreamMixer stream_mixer() { return {queue_, scratchpad()}; }

  std::unique_ptr<Device> device_;
  Queue queue_;
  Transfers transfers_;
  GpuVariant variant_;
  StepTable table_;
  Scratchpad scratchpad_;
  bool loading_ = false;  // whether `load_rows` was the last to use the scratchpad
  size_t pieces_loaded_ = 0;
};

}  // namespace

std::unique_ptr<Backend> make_backend(std::unique_ptr<Device> device, GpuVariant variant) {
  return std::make_unique<GpuBackend>(std::move(device), variant);
}

}  // namespace shoal::gpu

namespace shoal {

uint64_t free_gpu_bytes(unsigned index) { return gpu::open_device(index)->info().free_bytes; }

std::unique_ptr<Backend> make_gpu_backend(const GpuOptions& options) {
  return gpu::make_backend(gpu::open_device(options.index), options.variant);
}

}  // namespace shoal
