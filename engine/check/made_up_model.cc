#include "engine/check/made_up_model.h"

#include <numeric>
#include <optional>

#include "engine/backend/timing.h"
#include "engine/base/error.h"
#include "engine/check/rig.h"
#include "engine/runtime/head_sampler.h"

namespace shoal::check {
namespace {

ModelConfig qwen35(uint32_t layers, uint32_t width, uint32_t ffn_width, uint32_t heads,
                   uint32_t kv_heads, uint32_t value_heads, MoeConfig moe = {}) {
  ModelConfig config{.width = width,
                     .vocabulary = 248320,
                     .ffn_width = ffn_width,
                     .epsilon = 1e-6F,
                     .attention = {heads, kv_heads, 256, true, std::nullopt, 64},
                     .delta_net = {16, value_heads, 128, 4},
                     .moe = moe};
  for (uint32_t layer = 0; layer < layers; ++layer) {
    config.mixers.push_back(layer % 4 == 3 ? Mixer::kAttention : Mixer::kDeltaNet);
  }
  return config;
}

}  // namespace

ModelConfig real_shapes(std::string_view name) {
  if (name == "2B") return qwen35(24, 2048, 6144, 8, 2, 16);
  if (name == "27B") return qwen35(64, 5120, 17408, 24, 4, 48);
  if (name == "35B-A3B") return qwen35(40, 2048, 512, 16, 2, 32, {256, 8, 512});
  if (name == "122B-A10B") return qwen35(48, 3072, 1024, 32, 2, 64, {256, 8, 1024});
  fail("there are no shapes called ", name, "; choose 2B, 27B, 35B-A3B or 122B-A10B");
}

Matrix made_up_matrix(Backend& backend, const MatrixShape& shape) {
  // Enough for a router to tell all its experts apart.
  constexpr uint32_t kRandomRows = 256;
  std::mt19937 engine(shape.rows);
  const uint32_t rows = std::min(shape.rows, kRandomRows);
  const std::vector<std::byte> blocks =
      random_blocks(engine, shape.type, size_t{rows} * shape.columns);
  Matrix matrix = backend.allocate_matrix(shape);
  for (uint32_t place = 0; place < shape.stacked; ++place) {
    for (uint32_t row = 0; row < shape.rows; row += rows) {
      const size_t bytes = blocks.size() / rows * std::min(rows, shape.rows - row);
      backend.load_rows(matrix, place, row, {blocks.data(), bytes});
    }
  }
  return matrix;
}

Batch lone_sequence(uint32_t position, uint32_t tokens) {
  Batch batch{
      std::vector<Token>(tokens),
      {{0, position, tokens, 1, std::vector<uint32_t>(ceil_div(position + tokens, kPageTokens))}}};
  std::iota(batch.tokens.begin(), batch.tokens.end(), 0);
  std::iota(batch.segments[0].pages.begin(), batch.segments[0].pages.end(), 0);
  return batch;
}

MadeUpModel::MadeUpModel(Backend& backend, ModelConfig config, WeightType type,
                         uint32_t step_tokens, uint32_t context)
    : backend_(backend), config_(std::move(config)), type_(type) {
  const Capacity capacity{ceil_div(context, kPageTokens), 1, step_tokens, 1};
  backend.reserve_workspace(workspace_bytes(config_, capacity));
  scratch_.each(config_, capacity, true,
                [&](auto& buffer, uint64_t bytes) { buffer = backend.allocate(bytes); });
  weights_.embedding = matrix(type, config_.vocabulary, config_.width);
  weights_.output_norm = filled(config_.width, 1);
  weights_.rope_frequencies.assign(config_.attention.rotary_size / 2, 0.5);
  std::vector<int32_t> places(config_.moe.experts);
  std::iota(places.begin(), places.end(), 0);
  for (uint32_t index = 0; index < config_.layers(); ++index) {
    weights_.layers[index] = layer(config_.mixers[index]);
    states_.push_back(allocate_state(backend, config_, capacity, config_.mixers[index]));
    if (places.empty()) continue;
    ExpertBank& bank = weights_.experts[index];
    bank = {network(config_.moe.expert_width, config_.moe.experts),
            backend.allocate(places.size() * sizeof(int32_t))};
    backend.upload(std::as_bytes(std::span(places)), *bank.places);
  }
}

double MadeUpModel::step_seconds(uint32_t position, uint32_t tokens) {
  const Batch batch = lone_sequence(position, tokens);
  HostBuffers host;
  Forward forward{backend_, config_, scratch_, {}, host};
  Values logits;
  HeadSampler sampler(logits);
  const SampleRequest request;
  return seconds_for(backend_, 1, [&] {
    forward.begin(batch, weights_);
    forward.embed(weights_.embedding, forward.residual());
    for (const auto& [index, weights] : weights_.layers) {
      forward.layer(index, weights, weights.router ? &weights_.experts.at(index) : nullptr,
                    states_[index]);
    }
    forward.head(*weights_.output_norm, weights_.head(), 1);
    const Draw draw = sampler.sample(backend_, scratch_, config_.vocabulary, {&request, 1})[0];
    if (!draw.error.empty()) fail("in a step on made-up weights, ", draw.error);
  });
}

Matrix MadeUpModel::matrix(WeightType type, uint32_t rows, uint32_t columns, uint32_t stacked) {
  const uint32_t read = stacked > 1 ? config_.moe.experts_used : 1;
  token_bytes_ += read * encoded_size(type, uint64_t{rows} * columns);
  return made_up_matrix(backend_, {type, rows, columns, stacked});
}

FeedForward MadeUpModel::network(uint32_t inner, uint32_t stacked) {
  return {matrix(type_, inner, config_.width, stacked),
          matrix(type_, inner, config_.width, stacked),
          matrix(type_, config_.width, inner, stacked)};
}

std::unique_ptr<Buffer> MadeUpModel::filled(size_t count, float value) {
  const Values values(count, value);
  std::unique_ptr<Buffer> buffer = backend_.allocate(count * sizeof(float));
  backend_.upload(std::as_bytes(std::span(values)), *buffer);
  return buffer;
}

LayerWeights MadeUpModel::layer(Mixer mixer) {
  const uint32_t width = config_.width;
  LayerWeights weights{.mixer_norm = filled(width, 1), .ffn_norm = filled(width, 1)};
  if (mixer == Mixer::kAttention) {
    const AttentionConfig& shape = config_.attention;
    weights.query = matrix(type_, shape.gated_query_width(), width);
    weights.key = matrix(type_, shape.kv_width(), width);
    weights.value = matrix(type_, shape.kv_width(), width);
    weights.query_norm = filled(shape.head_size, 1);
    weights.key_norm = filled(shape.head_size, 1);
    weights.mixer_output = matrix(type_, width, shape.query_width());
  } else {
    const DeltaNetConfig& shape = config_.delta_net;
    weights.qkv = matrix(type_, shape.conv_width(), width);
    weights.output_gate = matrix(type_, shape.value_width(), width);
    weights.alpha = matrix(type_, shape.value_heads, width);
    weights.beta = matrix(type_, shape.value_heads, width);
    weights.conv = filled(size_t{shape.conv_taps} * shape.conv_width(), 0.25F);
    weights.decay_rate = filled(shape.value_heads, -0.1F);
    weights.alpha_bias = filled(shape.value_heads, 0);
    weights.head_norm = filled(shape.head_size, 1);
    weights.mixer_output = matrix(type_, width, shape.value_width());
  }
  weights.ffn = network(config_.ffn_width);
  if (config_.moe.experts != 0) {
    weights.router = matrix(WeightType::kF32, config_.moe.experts, width);
    weights.shared_gate = matrix(WeightType::kF32, 1, width);
  }
  return weights;
}

}  // namespace shoal::check
