#include "engine/runtime/lone_layer.h"

#include <algorithm>
#include <numeric>
#include <variant>

#include "engine/model/footprint.h"
#include "engine/runtime/handover.h"
#include "engine/runtime/plain_table.h"

namespace shoal {
namespace {

Picking lent_to(const ModelConfig& config, uint32_t layer) {
  return layer < config.layers() ? config.lent_across(layer, 0) : Picking{};
}

}  // namespace

LoneLayer::LoneLayer(Backend& backend, const Shard::Read& read, const ModelLayout& layout,
                     uint32_t index, uint32_t most_tokens, CacheType cache)
    : backend_(backend),
      layout_(layout),
      index_(index),
      capacity_{.pages = ceil_div(most_tokens, kPageTokens),
                .slots = 1,
                .step_tokens = most_tokens,
                .step_outputs = 1,
                .key_type = cache,
                .value_type = cache,
                .mtp = is_end() && layout.mtp},
      weights_(load_alone(backend, read, layout, index)),
      rotaries_(rotaries_of(config_, weights_.rope_divisors)) {
  validate(config_, {}, capacity_);
  backend.reserve_workspace(workspace_bytes(config_, capacity_));
  scratch_.each(config_, capacity_, is_end(),
                [&](auto& buffer, uint64_t bytes) { buffer = backend.allocate(bytes); });
  if (capacity_.mtp) mtp_.emplace(backend, config_, capacity_, weights_);
  if (is_end()) return;
  const Layer& blocks = config_.trunk[index];
  state_ = allocate_state(backend, blocks, capacity_);
  if (const auto* ngrams = std::get_if<Ngrams>(&blocks.front().body)) {
    const TensorSlice& rows = layout.layers[index].front().table;
    table_ = std::make_unique<PlainTable>(read, rows);
    ngrams_.emplace(*ngrams, table_.get(), rows.type, capacity_);
  }
}

uint32_t LoneLayer::input_width(const ModelConfig& config, uint32_t index) {
  if (index == 0 || index > config.layers()) return config.width;
  return static_cast<uint32_t>(handover_size(config, lent_to(config, index), 1));
}

std::vector<float> LoneLayer::run(std::span<const Token> tokens, std::span<const float> input) {
  invariant(input.size() == tokens.size() * input_width(config_, index_), "a row for each token");
  if (index_ == 0) begin_with(input).enter(weights_.embedding);
  Forward forward = begin(tokens);
  if (index_ != 0) take_over(forward, batch_, lent_to(config_, index_), input);

  std::vector<float> output(tokens.size() * input_width(config_, index_ + 1));
  if (is_end()) {
    forward.read(weights_.exit, forward.residual(), forward.normed());
    backend_.download(*scratch_.normed, std::as_writable_bytes(std::span(output)));
    return output;
  }
  if (ngrams_) ngrams_->begin(batch_);
  forward.layer(
      {index_, config_.trunk[index_], weights_.layers.at(index_), state_, weights_.bank(index_)});
  hand_over(forward, lent_to(config_, index_ + 1), output);
  return output;
}

void LoneLayer::run_mtp_head(std::span<const float> embeddings, std::span<const float> input) {
  Forward forward = begin_with(embeddings);
  take_over(forward, batch_, {}, input);
  mtp_.value().follow_in_full(forward, batch_);
  backend_.finish();
}

std::vector<LoneLayer::Held> LoneLayer::matrices() {
  std::vector<Held> all;
  const auto add = [&](const TensorSlice& slice, Matrix& matrix) {
    if (matrix) all.push_back({&matrix, {slice}});
  };
  const auto add_layer = [&](const LayerLayout& slices, LayerWeights& layer, ExpertBank* bank) {
    for (size_t block = 0; block < layer.size(); ++block) {
      BlockLayout::each_matrix(add, slices[block], layer[block]);
    }
    if (bank == nullptr) return;
    FeedForwardOf<std::vector<TensorSlice>> stacks;
    for (const NetworkLayout& expert : experts_of(slices)) {
      NetworkLayout::each_matrix([](const auto& slice, auto& stack) { stack.push_back(slice); },
                                 expert, stacks);
    }
    NetworkLayout::each_matrix(
        [&](const auto& stack, Matrix& matrix) { all.push_back({&matrix, stack}); }, stacks,
        bank->weights);
  };
  if (!is_end()) {
    add_layer(layout_.layers[index_], weights_.layers.at(index_),
              weights_.experts.empty() ? nullptr : &weights_.experts.at(index_));
    return all;
  }
  ReaderLayout::each_matrix(add, layout_.exit, weights_.exit);
  if (std::optional<MtpWeights>& head = weights_.mtp) {
    add(layout_.mtp->projection, head->projection);
    add_layer(layout_.mtp->layer, head->layer, head->experts ? &*head->experts : nullptr);
  }
  return all;
}

Forward LoneLayer::begin(std::span<const Token> tokens) {
  Segment whole{.length = static_cast<uint32_t>(tokens.size()), .first_in_slot = true};
  whole.pages.resize(capacity_.pages);
  std::iota(whole.pages.begin(), whole.pages.end(), 0);
  batch_ = {{tokens.begin(), tokens.end()}, {whole}};
  invariant(whole.length <= capacity_.step_tokens, "a sequence is no longer than was said");
  Forward forward{backend_, config_, rotaries_, scratch_, {}, host_};
  forward.ngrams = ngrams_ ? &*ngrams_ : nullptr;
  forward.begin(batch_);
  return forward;
}

Forward LoneLayer::begin_with(std::span<const float> embeddings) {
  std::vector<Token> rows(embeddings.size() / config_.width);
  std::iota(rows.begin(), rows.end(), 0);
  weights_.embedding = backend_.allocate_matrix(
      {WeightType::kF32, static_cast<uint32_t>(rows.size()), config_.width});
  backend_.load_rows(weights_.embedding, 0, 0, std::as_bytes(embeddings));
  return begin(rows);
}

}  // namespace shoal
