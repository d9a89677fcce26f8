#include "engine/check/made_up_model.h"

#include <algorithm>
#include <numeric>
#include <variant>

#include "engine/backend/timing.h"
#include "engine/base/error.h"
#include "engine/check/made_up_tensors.h"
#include "engine/check/rig.h"
#include "engine/model/footprint.h"

namespace shoal::check {
namespace {

ModelConfig qwen35_shapes(uint32_t layers, uint32_t width, uint32_t heads, uint32_t kv_heads,
                          uint32_t value_heads, const Body& network) {
  const Attention attention{{heads, kv_heads, 256, /*gated=*/true}, QkNorm::kEachHead};
  const DeltaNet delta_net{{16, value_heads, 128, 4}};
  ModelConfig config{.width = width, .vocabulary = 248320, .epsilon = 1e-6F, .rope = {.size = 64}};
  for (uint32_t layer = 0; layer < layers; ++layer) {
    const Body mixer = layer % 4 == 3 ? Body(attention) : Body(delta_net);
    config.trunk.push_back({{"attn_norm", mixer}, {"post_attention_norm", network}});
  }
  config.moe = moe_of(config.trunk);
  return config;
}

Mixture qwen35_experts(uint32_t hidden) {
  return {.experts = 256,
          .expert = {hidden, kExpertAxis},
          .routing = {.used = 8},
          .shared = Dense{hidden},
          .shared_is_gated = true};
}

ModelConfig tiny_shapes() {
  Mixture mixture = qwen35_experts(256);
  mixture.experts = 4;
  mixture.routing.used = 2;
  ModelConfig config{.width = 256, .vocabulary = 256, .epsilon = 1e-6F, .rope = {.size = 16}};
  for (const Body& mixer : {Body(DeltaNet{{2, 8, 32, 4}}),
                            Body(Attention{{4, 2, 64, /*gated=*/true}, QkNorm::kEachHead})}) {
    config.trunk.push_back({{"attn_norm", mixer}, {"post_attention_norm", mixture}});
  }
  config.moe = moe_of(config.trunk);
  return config;
}

// Every row is the same, since a real table's would not fit.
class MadeUpTable final : public Table {
 public:
  explicit MadeUpTable(const TensorSlice& slice) {
    std::mt19937 engine(slice.columns);
    row_ = random_blocks(engine, slice.type, slice.columns);
  }

  void read(std::span<const uint32_t> rows, std::span<std::byte> to) override {
    for (size_t row = 0; row < rows.size(); ++row) std::ranges::copy(row_, &to[row * row_.size()]);
  }

 private:
  std::vector<std::byte> row_;
};

template <typename T>
std::unique_ptr<Buffer> uploaded(Backend& backend, const std::vector<T>& values) {
  std::unique_ptr<Buffer> buffer = backend.allocate(values.size() * sizeof(T));
  backend.upload(std::as_bytes(std::span(values)), *buffer);
  return buffer;
}

}  // namespace

ModelConfig real_shapes(std::string_view name) {
  if (name == "tiny") return tiny_shapes();
  if (name == "2B") return qwen35_shapes(24, 2048, 8, 2, 16, Dense{6144});
  if (name == "27B") return qwen35_shapes(64, 5120, 24, 4, 48, Dense{17408});
  if (name == "35B-A3B") return qwen35_shapes(40, 2048, 16, 2, 32, qwen35_experts(512));
  if (name == "122B-A10B") return qwen35_shapes(48, 3072, 32, 2, 64, qwen35_experts(1024));
  fail("there are no shapes called ", name, "; choose 2B, 27B, 35B-A3B or 122B-A10B");
}

ModelConfig cut_down(ModelConfig config) {
  config.trunk.resize(std::min<size_t>(config.trunk.size(), 4));
  config.vocabulary = std::min(config.vocabulary, 4096U);
  for (Layer& layer : config.trunk) {
    if (auto* mixture = std::get_if<Mixture>(&layer.back().body))
      mixture->experts = std::min(mixture->experts, 16U);
  }
  config.moe = moe_of(config.trunk);
  return config;
}

ModelConfig with_short_reach(ModelConfig config) {
  constexpr uint32_t kWindow = 8;
  constexpr uint32_t kBudget = 2;
  const auto shorten = [&](auto& body) {
    if constexpr (requires { body.window; }) body.window = std::min(body.window, +kWindow);
    if constexpr (requires { body.picking; }) body.picking.budget = kBudget;
    if constexpr (requires { body.indexer; }) {
      if (body.indexer) body.indexer->picking.budget = kBudget;
    }
  };
  for (Layer& layer : config.trunk) {
    for (Block& block : layer) std::visit(shorten, block.body);
  }
  return config;
}

Matrix made_up_matrix(Backend& backend, const MatrixShape& shape) {
  // Enough for a router to tell all its experts apart.
  constexpr uint32_t kRandomRows = 256;
  std::mt19937 engine(shape.rows);
  const uint32_t rows = std::min(shape.rows, kRandomRows);
  // Each matrix of a stack begins a row later, so that no two are alike.
  const size_t row_bytes = encoded_size(shape.type, shape.columns);
  const std::vector<std::byte> blocks =
      random_blocks(engine, shape.type, size_t{rows + shape.stacked - 1} * shape.columns);
  Matrix matrix = backend.allocate_matrix(shape);
  for (uint32_t place = 0; place < shape.stacked; ++place) {
    for (uint32_t row = 0; row < shape.rows; row += rows) {
      const size_t bytes = row_bytes * std::min(rows, shape.rows - row);
      backend.load_rows(matrix, place, row, std::span(blocks).subspan(place * row_bytes, bytes));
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

template <typename Held, typename Slices>
Held MadeUpModel::tensors(const Slices& slices) {
  Held held;
  Held::each_matrix([&](auto& from, auto& to) { to = matrix(from); }, slices, held);
  Held::each_vector([&](auto& from, auto& to) { to = vector(from); }, slices, held);
  return held;
}

MadeUpModel::MadeUpModel(Backend& backend, ModelConfig config, WeightType type,
                         uint32_t step_tokens, uint32_t context, Matrices matrices)
    : backend_(backend),
      config_(std::move(config)),
      rotaries_(rotaries_of(config_)),
      matrices_(matrices),
      step_tokens_(step_tokens) {
  const Capacity capacity{ceil_div(context, kPageTokens), 1, step_tokens, 1};
  backend.reserve_workspace(workspace_bytes(config_, capacity));
  scratch_.each(config_, capacity, true,
                [&](auto& buffer, uint64_t bytes) { buffer = backend.allocate(bytes); });
  MadeUpTensors source(type);
  const ModelLayout layout = lay_out(config_, source);
  weights_.embedding = matrix(layout.embedding);
  weights_.exit = tensors<ReaderWeights>(layout.exit);
  for (uint32_t index = 0; index < config_.layers(); ++index) {
    weights_.layers[index] = layer(layout.layers[index]);
    states_.push_back(allocate_state(backend, config_.trunk[index], capacity));
    const std::span<const NetworkLayout> experts = experts_of(layout.layers[index]);
    if (!experts.empty()) weights_.experts[index] = bank(experts);
    if (const auto* ngrams = std::get_if<Ngrams>(&config_.trunk[index].front().body)) {
      const TensorSlice& table = layout.layers[index].front().table;
      table_ = std::make_unique<MadeUpTable>(table);
      ngrams_.emplace(*ngrams, table_.get(), table.type, capacity);
    }
  }
}

Values MadeUpModel::logits(uint32_t position, uint32_t tokens) {
  start_step(position, tokens, {});
  Values row(config_.vocabulary);
  backend_.download(*scratch_.logits, std::as_writable_bytes(std::span(row)));
  return row;
}

void MadeUpModel::draw(uint32_t position, uint32_t tokens, Peers peers) {
  const RelayGuard guard(backend_);
  const Forward forward = start_step(position, tokens, peers);
  const SampleRequest request;
  const Draw drawn = sampler_.sample(forward, {&request, 1})[0];
  if (!drawn.error.empty()) fail("in a step on made-up weights, ", drawn.error);
}

double MadeUpModel::step_seconds(uint32_t position, uint32_t tokens) {
  return seconds_for(backend_, 1, [&] { draw(position, tokens); });
}

void MadeUpModel::read_prompt(uint32_t position) {
  for (uint32_t first = 0; first < position; first += step_tokens_) {
    draw(first, std::min(step_tokens_, position - first));
  }
}

Forward MadeUpModel::start_step(uint32_t position, uint32_t tokens, Peers peers) {
  batch_ = lone_sequence(position, tokens);
  for (Token& token : batch_.tokens)
    token = static_cast<Token>((position + token) % config_.vocabulary);
  Forward forward{backend_, config_, rotaries_, scratch_, peers, host_};
  if (ngrams_) {
    forward.ngrams = &*ngrams_;
    ngrams_->begin(batch_);
  }
  forward.begin(batch_);
  forward.enter(weights_.embedding);
  for (const auto& [index, weights] : weights_.layers) {
    forward.layer({index, config_.trunk[index], weights, states_[index], weights_.bank(index)});
  }
  forward.head(weights_.exit, weights_.head(), 1);
  return forward;
}

Matrix MadeUpModel::matrix(const TensorSlice& slice, uint32_t stacked) {
  if (!slice) return {};
  token_bytes_ += slice.bytes() * (stacked > 1 ? config_.moe.experts_used : 1);
  const MatrixShape shape{slice.type, slice.rows, slice.columns, stacked};
  return matrices_ == Matrices::kRandom ? made_up_matrix(backend_, shape)
                                        : backend_.allocate_matrix(shape);
}

std::unique_ptr<Buffer> MadeUpModel::vector(const TensorSlice& slice, uint32_t stacked) {
  if (!slice) return nullptr;
  if (slice.type == WeightType::kI32) {
    return uploaded(backend_, made_up_routes(slice.rows, slice.columns, config_.moe.experts));
  }
  // A rate of decay must be negative, and any other vector may be.
  return uploaded(backend_, Values(slice.values() * stacked, -0.5F));
}

LayerWeights MadeUpModel::layer(const LayerLayout& layout) {
  LayerWeights layer;
  for (const BlockLayout& slices : layout) {
    layer.push_back(tensors<BlockWeights>(slices));
    layer.back().network.activation = slices.network.activation;
  }
  return layer;
}

ExpertBank MadeUpModel::bank(std::span<const NetworkLayout> experts) {
  const auto count = static_cast<uint32_t>(experts.size());
  const NetworkLayout& each = experts.front();
  FeedForward weights{.activation = each.activation};
  FeedForward::each_matrix([&](auto& from, auto& to) { to = matrix(from, count); }, each, weights);
  FeedForward::each_bias([&](auto& from, auto& to) { to = vector(from, count); }, each, weights);
  std::vector<int32_t> places(count);
  std::iota(places.begin(), places.end(), 0);
  return {std::move(weights), uploaded(backend_, places)};
}

}  // namespace shoal::check
