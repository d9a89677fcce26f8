#include "engine/runtime/weights.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <numeric>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/numbers.h"

namespace shoal {
namespace {

constexpr uint64_t kBytesAtOnce = 4 << 20;

class Loader {
 public:
  Loader(Backend& backend, const Shard::Read& read, uint32_t experts, uint64_t total,
         const Shard::Progress& progress)
      : backend_(backend),
        read_stored_(read),
        experts_(experts),
        total_(total),
        progress_(progress) {}

  std::vector<float> floats(const TensorSlice& slice) {
    std::vector<float> values(slice.values());
    read(slice, {0, slice.rows},
         [&](std::span<const std::byte> blocks) { decode(slice.type, blocks, values); });
    return values;
  }

  // A vector with two dimensions is a convolution's kernel, which devices take tap by tap.
  std::unique_ptr<Buffer> vector(const TensorSlice& slice) {
    if (!slice) return nullptr;
    if (slice.type == WeightType::kI32) return experts_of_tokens(slice);
    const std::vector<float> values = floats(slice);
    std::vector<float> transposed(values.size());
    for (size_t i = 0; i < values.size(); ++i) {
      transposed[i % slice.columns * slice.rows + i / slice.columns] = values[i];
    }
    return buffer_of(transposed);
  }

  Matrix matrix(const TensorSlice& slice) { return slice ? stack({slice}) : Matrix{}; }

  ExpertBank bank(std::span<const NetworkLayout> experts, const std::vector<uint32_t>& held) {
    std::vector<int32_t> places(experts.size(), ExpertBank::kNotHeld);
    FeedForwardOf<std::vector<TensorSlice>> slices;
    const auto append = [](const TensorSlice& slice, auto& list) { list.push_back(slice); };
    for (const uint32_t expert : held) {
      places[expert] = static_cast<int32_t>(slices.gate.size());
      NetworkLayout::each_matrix(append, experts[expert], slices);
      NetworkLayout::each_bias(append, experts[expert], slices);
    }
    FeedForward weights{.activation = experts.front().activation};
    FeedForward::each_matrix([&](const auto& from, auto& to) { to = stack(from); }, slices,
                             weights);
    FeedForward::each_bias([&](const auto& from, auto& to) { to = biases(from); }, slices, weights);
    return {std::move(weights), buffer_of(places),
            static_cast<uint32_t>(experts.size() - held.size())};
  }

  template <typename Held, typename Slices>
  Held tensors(const Slices& slices) {
    Held held;
    Held::each_matrix([&](const auto& from, auto& to) { to = matrix(from); }, slices, held);
    Held::each_vector([&](const auto& from, auto& to) { to = vector(from); }, slices, held);
    return held;
  }

  BlockWeights block(const BlockLayout& slices) {
    auto block = tensors<BlockWeights>(slices);
    block.network.activation = slices.network.activation;
    return block;
  }

  MtpWeights mtp(const MtpLayout& layout) {
    auto head = tensors<MtpWeights>(layout);
    for (const BlockLayout& slices : layout.layer) head.layer.push_back(block(slices));
    head.experts = whole_bank(layout.layer);
    return head;
  }

  std::optional<ExpertBank> whole_bank(const LayerLayout& layer) {
    std::vector<uint32_t> all(experts_of(layer).size());
    std::iota(all.begin(), all.end(), 0);
    if (all.empty()) return std::nullopt;
    return bank(experts_of(layer), all);
  }

 private:
  // Kernels trust these as they do a router's choices.
  std::unique_ptr<Buffer> experts_of_tokens(const TensorSlice& slice) {
    std::vector<uint32_t> table(slice.values());
    read(slice, {0, slice.rows}, [&](std::span<const std::byte> bytes) {
      std::memcpy(table.data(), bytes.data(), bytes.size());
    });
    const auto wrong =
        std::ranges::find_if(table, [&](uint32_t expert) { return expert >= experts_; });
    if (wrong != table.end()) {
      fail("ffn_gate_tid2eid routes token ", (wrong - table.begin()) / slice.columns, " to expert ",
           static_cast<int32_t>(*wrong), ", which the model lacks");
    }
    return buffer_of(table);
  }

  std::unique_ptr<Buffer> biases(const std::vector<TensorSlice>& slices) {
    if (!slices.front()) return nullptr;
    std::vector<float> all;
    for (const TensorSlice& slice : slices)
      std::ranges::copy(floats(slice), std::back_inserter(all));
    return buffer_of(all);
  }

  // Calls `use` once, with some of the slice's rows.
  template <typename Use>
  void read(const TensorSlice& slice, Range rows, Use use) {
    if (slice.pick) {
      use(gather(slice, rows));
    } else {
      visit_stored(slice.take_rows(rows.first, rows.size()), use);
    }
    loaded_ += rows.size() * encoded_size(slice.type, slice.columns);
    if (progress_) progress_(loaded_, total_);
  }

  template <typename Use>
  void visit_stored(const TensorSlice& slice, Use use) {
    stored_.resize(std::max<size_t>(stored_.size(), slice.bytes()));
    const std::span<std::byte> blocks(stored_.data(), slice.bytes());
    read_stored_(slice.part, slice.offset, blocks);
    use(blocks);
  }

  // Valid until the next call.
  std::span<const std::byte> gather(const TensorSlice& slice, Range rows) {
    const auto bytes_of = [&](uint32_t columns) { return encoded_size(slice.type, columns); };
    const auto keep_columns = [&](std::span<const std::byte> blocks) {
      for (; !blocks.empty(); blocks = blocks.subspan(bytes_of(slice.pick->stored_columns))) {
        for (const Range columns : slice.pick->columns) {
          const auto run = blocks.subspan(bytes_of(columns.first), bytes_of(columns.size()));
          gathered_.insert(gathered_.end(), run.begin(), run.end());
        }
      }
    };
    gathered_.clear();
    uint32_t passed = 0;
    for (const TensorSlice& run : slice.stored_rows()) {
      const uint32_t first = std::max(rows.first, passed);
      const uint32_t end = std::min(rows.end, passed + run.rows);
      if (first < end) visit_stored(run.take_rows(first - passed, end - first), keep_columns);
      passed += run.rows;
    }
    return gathered_;
  }

  template <typename T>
  std::unique_ptr<Buffer> buffer_of(const std::vector<T>& values) {
    std::unique_ptr<Buffer> buffer = backend_.allocate(values.size() * sizeof(T));
    backend_.upload(std::as_bytes(std::span(values)), *buffer);
    return buffer;
  }

  Matrix stack(const std::vector<TensorSlice>& slices) {
    const TensorSlice& first = slices.front();
    const auto count = static_cast<uint32_t>(slices.size());
    Matrix matrix = backend_.allocate_matrix({first.type, first.rows, first.columns, count});
    const uint32_t stored_columns = first.pick ? first.pick->stored_columns : first.columns;
    const uint64_t tile_bytes = kTileRows * encoded_size(first.type, stored_columns);
    const auto stride = static_cast<uint32_t>(ceil_div(kBytesAtOnce, tile_bytes) * kTileRows);
    for (uint32_t place = 0; place < count; ++place) {
      for (uint32_t row = 0; row < first.rows; row += stride) {
        read(slices[place], {row, std::min(row + stride, first.rows)},
             [&](std::span<const std::byte> blocks) {
               backend_.load_rows(matrix, place, row, blocks);
             });
      }
    }
    return matrix;
  }

  Backend& backend_;
  const Shard::Read& read_stored_;
  uint32_t experts_;
  uint64_t total_;
  const Shard::Progress& progress_;
  uint64_t loaded_ = 0;
  std::vector<std::byte> stored_, gathered_;
};

uint64_t bytes_without_experts(std::span<const BlockLayout> layer) {
  uint64_t bytes = 0;
  const auto count = [&](const TensorSlice& slice) { bytes += slice.bytes(); };
  for (const BlockLayout& block : layer) {
    BlockLayout::each_matrix(count, block);
    BlockLayout::each_vector(count, block);
  }
  return bytes;
}

uint64_t bytes_of(const MtpLayout& head) {
  uint64_t bytes = bytes_without_experts(head.layer);
  const auto count = [&](const TensorSlice& slice) { bytes += slice.bytes(); };
  MtpLayout::each_matrix(count, head);
  MtpLayout::each_vector(count, head);
  for (const NetworkLayout& expert : experts_of(head.layer)) {
    NetworkLayout::each_matrix(count, expert);
    NetworkLayout::each_bias(count, expert);
  }
  return bytes;
}

uint64_t bytes_kept(const ModelLayout& layout, const Weights& weights) {
  uint64_t bytes = weight_bytes(layout, {.experts = weights.experts_held}, false);
  const auto count = [&](const TensorSlice& slice, const auto& kept) {
    if (kept) bytes += slice.bytes();
  };
  count(layout.embedding, weights.embedding);
  count(layout.output, weights.output);
  ReaderLayout::each_matrix(count, layout.exit, weights.exit);
  ReaderLayout::each_vector(count, layout.exit, weights.exit);
  count(layout.rope_divisors, !weights.rope_divisors.empty());
  for (const auto& [index, layer] : weights.layers) {
    for (size_t block = 0; block < layer.size(); ++block) {
      if (layer[block].reader.norm)
        bytes += bytes_without_experts({&layout.layers[index][block], 1});
    }
  }
  return bytes + (weights.mtp ? bytes_of(layout.require_mtp()) : 0);
}

}  // namespace

void Weights::keep_only(const Share& share, bool with_mtp) {
  if (portion != share.portion) *this = {.portion = share.portion};
  const bool keeps_head = share.owns_layers() && share.end_layer == model_layers;
  if (!share.embeds() && !(keeps_head && last_stage_needs_embedding(with_mtp))) embedding = {};
  // These are small, and are read again for each share.
  entry = {};
  ends = {};
  if (!share.owns_layers()) rope_divisors.clear();
  if (!keeps_head || !with_mtp) mtp.reset();
  if (!keeps_head) {
    output = {};
    exit = {};
  }
  std::erase_if(layers,
                [&](const auto& layer) { return !share.layers_run().contains(layer.first); });
  for (auto& [index, layer] : layers) {
    for (uint32_t block = 0; block < layer.size(); ++block) {
      if (!share.blocks_run(index).contains(block)) layer[block] = {};
    }
  }
  std::erase_if(experts_held, [&](const auto& held) {
    const auto wanted = share.experts.find(held.first);
    return wanted == share.experts.end() || wanted->second != held.second;
  });
  std::erase_if(experts, [&](const auto& bank) { return !experts_held.contains(bank.first); });
}

// Each part is stored only when it is whole, since `progress` may throw.
void load_weights(Backend& backend, const Shard::Read& read, const ModelLayout& layout,
                  const Share& share, bool mtp, const Shard::Progress& progress, Weights& weights) {
  Loader load(backend, read, layout.config.moe.experts,
              weight_bytes(layout, share, mtp) - bytes_kept(layout, weights), progress);
  weights.model_layers = layout.config.layers();
  weights.tied = layout.is_tied();
  weights.mtp_has_embedding = layout.mtp && layout.mtp->embedding;

  const bool has_head = share.has_head(layout.config);
  if (!weights.embedding &&
      (share.embeds() || (has_head && weights.last_stage_needs_embedding(mtp)))) {
    weights.embedding = load.matrix(layout.embedding);
  }
  const auto load_table = [&](const TensorSlice& slice, std::vector<float>& table) {
    if (slice) table = load.floats(slice);
  };
  if (share.embeds()) {
    weights.entry = load.tensors<ReaderWeights>(layout.entry);
    EncoderEnds::each_of_entry(load_table, layout.ends, weights.ends);
  }
  if (has_head) EncoderEnds::each_of_exit(load_table, layout.ends, weights.ends);
  if (has_head && !weights.output) weights.output = load.matrix(layout.output);
  if (has_head && !weights.exit.norm) weights.exit = load.tensors<ReaderWeights>(layout.exit);
  if (has_head && mtp && !weights.mtp) weights.mtp = load.mtp(layout.require_mtp());
  if (share.owns_layers() && layout.rope_divisors && weights.rope_divisors.empty()) {
    weights.rope_divisors = load.floats(layout.rope_divisors);
  }
  for (uint32_t index = share.first_layer; index < share.layers_run().end; ++index) {
    LayerWeights& layer = weights.layers[index];
    layer.resize(layout.layers[index].size());
    for (uint32_t block = 0; block < layer.size(); ++block) {
      if (layer[block].reader.norm || !share.blocks_run(index).contains(block)) continue;
      layer[block] = load.block(layout.layers[index][block]);
    }
  }
  for (const auto& [index, held] : share.experts) {
    if (held.empty() || weights.experts.contains(index)) continue;
    weights.experts.emplace(index, load.bank(experts_of(layout.layers[index]), held));
    weights.experts_held[index] = held;
  }
}

Weights load_alone(Backend& backend, const Shard::Read& read, const ModelLayout& layout,
                   uint32_t layer) {
  const Shard::Progress unseen;
  Loader load(backend, read, layout.config.moe.experts, 0, unseen);
  Weights weights;
  if (layout.rope_divisors) weights.rope_divisors = load.floats(layout.rope_divisors);
  if (layer < layout.config.layers()) {
    for (const BlockLayout& block : layout.layers[layer]) {
      weights.layers[layer].push_back(load.block(block));
    }
    if (std::optional<ExpertBank> bank = load.whole_bank(layout.layers[layer])) {
      weights.experts.emplace(layer, std::move(*bank));
    }
    return weights;
  }
  weights.exit = load.tensors<ReaderWeights>(layout.exit);
  if (std::optional<MtpLayout> head = layout.mtp) {
    head->embedding = head->output = {};
    weights.mtp = load.mtp(*head);
  }
  return weights;
}

}  // namespace shoal
