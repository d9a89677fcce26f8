#include "engine/check/kernel_speeds.h"

#include <optional>
#include <random>
#include <variant>

#include "engine/backend/timing.h"
#include "engine/base/error.h"
#include "engine/check/made_up_model.h"
#include "engine/check/rig.h"
#include "engine/model/footprint.h"

namespace shoal::check {
namespace {

// Zeroed rows that own their memory.
struct OwnedRows {
  OwnedRows(Backend& backend, uint32_t count, uint32_t width)
      : buffer(backend.allocate(sizeof(float) * count * width)), rows{buffer.get(), count, width} {}

  std::unique_ptr<Buffer> buffer;
  Rows rows;
};

double product_rate(Backend& backend, WeightType type, uint32_t columns, uint32_t tokens,
                    uint64_t bytes) {
  const uint64_t row_bytes = encoded_size(type, columns);
  const auto rows = static_cast<uint32_t>(ceil_div(bytes, row_bytes));
  const Matrix matrix = made_up_matrix(backend, {type, rows, columns});
  const OwnedRows input(backend, tokens, columns);
  // Zeros would draw less power, and so flatter a device that throttles.
  std::mt19937 engine(columns);
  backend.upload(random_blocks(engine, WeightType::kF32, size_t{tokens} * columns), *input.buffer);
  const OwnedRows output(backend, tokens, rows);
  return static_cast<double>(rows * row_bytes) /
         seconds_for(backend, 1, [&] { backend.project(input.rows, {{{&matrix, output.rows}}}); });
}

double attention_rate(Backend& backend, const AttentionConfig& config, uint64_t bytes) {
  const uint64_t page_bytes =
      cache_bytes(CacheType::kF16, uint64_t{kPageTokens} * config.kv_width());
  const auto pages = static_cast<uint32_t>(ceil_div(bytes, 2 * page_bytes));
  const KvCache cache{backend.allocate(pages * page_bytes), backend.allocate(pages * page_bytes)};
  const OwnedRows queries(backend, 1, config.gated_query_width());
  const OwnedRows keys(backend, 1, config.kv_width());
  const OwnedRows output(backend, 1, config.query_width());
  const Batch batch = lone_sequence(pages * kPageTokens - 1, 1);
  backend.begin_step(batch);
  return static_cast<double>(2 * page_bytes * pages) / seconds_for(backend, 1, [&] {
           backend.attend(config, queries.rows, keys.rows, keys.rows, cache, nullptr, output.rows);
         });
}

// Of as many layers as it takes, each with a token that reads so many records.
double sparse_attention_rate(Backend& backend, const AttentionConfig& config, uint32_t reach,
                             bool keys_are_values, uint64_t bytes) {
  const uint32_t pages = ceil_div(reach, kPageTokens);
  const uint64_t each =
      cache_bytes(CacheType::kF16, uint64_t{pages} * kPageTokens * config.kv_width());
  const size_t kinds = keys_are_values ? 1 : 2;
  std::vector<Records> layers(kinds * ceil_div(bytes, kinds * each));
  for (Records& records : layers)
    records = {backend.allocate(each), {config.kv_width()}, CacheType::kF16, pages};
  const OwnedRows queries(backend, 1, config.gated_query_width());
  const OwnedRows output(backend, 1, config.query_width());
  const Batch batch = lone_sequence(pages * kPageTokens - 1, 1);
  backend.begin_step(batch);
  return static_cast<double>(each * layers.size()) / seconds_for(backend, 1, [&] {
           for (size_t first = 0; first < layers.size(); first += kinds) {
             backend.attend_within(config, queries.rows,
                                   {.keys = &layers[first], .values = &layers[first + kinds - 1]},
                                   output.rows);
           }
         });
}

double delta_rule_rate(Backend& backend, const DeltaNetConfig& config, uint64_t bytes) {
  const uint64_t state_bytes = sizeof(float) * config.state_size();
  std::vector<RecurrentCache> layers(ceil_div(bytes, state_bytes));
  for (RecurrentCache& cache : layers)
    cache = allocate_recurrent(backend, DeltaNet{config}.needs().slot, {.slots = 1});
  const OwnedRows mixed(backend, 1, config.conv_width());
  const OwnedRows output(backend, 1, config.value_width());
  const Buffer* zeros = mixed.buffer.get();
  const Rows heads{zeros, 1, config.value_heads};
  const DeltaRuleInputs inputs{mixed.rows, {zeros, 1, config.decays()},
                               heads,      {zeros, 1, config.value_width()},
                               zeros,      zeros,
                               zeros,      1e-6F};
  const Batch batch = lone_sequence(1, 1);
  backend.begin_step(batch);
  // A state is both read and written.
  return static_cast<double>(2 * state_bytes * layers.size()) / seconds_for(backend, 1, [&] {
           for (const RecurrentCache& cache : layers)
             backend.delta_rule(config, inputs, cache, output.rows);
         });
}

// A visitor of Bodies, which times what a kind does beside its products. A window alone is too
// little to time.
struct MixerTimer {
  using Speed = std::optional<KernelSpeed>;

  Backend& backend;
  uint64_t bytes;

  Speed operator()(const Attention& body) const {
    if (body.indexer || body.window != 0) return sparse(body.shape, body.indexer, false);
    return {{"attention", attention_rate(backend, body.shape, bytes)}};
  }
  Speed operator()(const LatentAttention& body) const {
    return sparse(body.shape(), body.indexer, true);
  }
  Speed operator()(const CompressedAttention& body) const {
    return sparse(body.shape(), body.indexer, true);
  }
  Speed operator()(const DeltaNet& body) const { return delta_rule(body.shape); }
  Speed operator()(const ChannelDeltaNet& body) const { return delta_rule(body.shape); }
  Speed operator()(const EncoderAttention& /*body*/) const { return {}; }
  Speed operator()(const Ngrams& /*body*/) const { return {}; }
  Speed operator()(const Dense& /*body*/) const { return {}; }
  Speed operator()(const Perceptron& /*body*/) const { return {}; }
  Speed operator()(const Mixture& /*body*/) const { return {}; }

  Speed sparse(const AttentionConfig& shape, const std::optional<Indexer>& indexer,
               bool keys_are_values) const {
    if (!indexer) return {};
    const uint32_t reach = indexer->picking.budget * indexer->picking.records;
    return {
        {"sparse attention", sparse_attention_rate(backend, shape, reach, keys_are_values, bytes)}};
  }
  Speed delta_rule(const DeltaNetConfig& shape) const {
    return {{"delta rule", delta_rule_rate(backend, shape, bytes)}};
  }
};

}  // namespace

std::vector<KernelSpeed> time_kernels(Backend& backend, const ModelConfig& config,
                                      std::span<const WeightType> types, uint64_t bytes) {
  backend.reserve_workspace(workspace_bytes(config, {.step_tokens = 64}));
  std::vector<KernelSpeed> speeds;
  for (const WeightType type : types) {
    const uint32_t columns = round_up(config.width, type_info(type).block_values);
    for (const uint32_t tokens : {1, 4, 16}) {
      speeds.push_back({concat(type_info(type).name, " product, batch of ", tokens),
                        product_rate(backend, type, columns, tokens, bytes)});
    }
  }
  for (const Body& body : config.distinct_bodies()) {
    if (const auto speed = std::visit(MixerTimer{backend, bytes}, body)) speeds.push_back(*speed);
  }
  return speeds;
}

}  // namespace shoal::check
