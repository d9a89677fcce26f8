#include "engine/model/footprint.h"

#include <algorithm>
#include <array>
#include <iterator>

#include "engine/base/error.h"
#include "engine/base/numbers.h"
#include "engine/model/scratch.h"
#include "engine/model/share_parts.h"
#include "engine/model/table_pages.h"
#include "engine/ops/row_history.h"

namespace shoal {
namespace {

uint64_t vector_bytes(const TensorSlice& vector) { return vector.values() * sizeof(float); }

uint64_t bias_bytes(const NetworkLayout& expert) {
  return vector_bytes(expert.gate_bias) + vector_bytes(expert.up_bias) +
         vector_bytes(expert.down_bias);
}

uint64_t scratch_bytes(const ModelConfig& config, const Share& share, const Capacity& capacity) {
  uint64_t sum = workspace_bytes(config, capacity);
  ScratchOf<int> scratch{};
  scratch.each(config, capacity, share.has_head(config),
               [&](int /*buffer*/, uint64_t bytes) { sum += bytes; });
  return sum + host_copy_bytes(config, share, capacity);
}

// Calls `visit` with the blocks that the share runs, a layer's at a time, and their capacity.
template <typename OnBlocks>
void each_run_of_blocks(const ModelConfig& config, const Share& share, const Capacity& capacity,
                        OnBlocks visit) {
  for (uint32_t layer = share.first_layer; layer < share.layers_run().end; ++layer) {
    visit(share.blocks_run(layer, config.trunk[layer]), capacity);
  }
  if (capacity.mtp && share.has_head(config))
    visit(config.mtp_layer, capacity_of_mtp_layer(capacity));
}

// Of the three stacks that borrowed experts pass through, and of their biases.
std::array<uint64_t, 4> borrowing_sizes(const ModelLayout& layout, const Share& share,
                                        const Capacity& capacity) {
  if (capacity.borrow_from_rows == 0 || !share.owns_layers()) return {};
  const NetworkLayout largest = largest_expert(layout);
  return {kBorrowedExperts * held_bytes(largest.gate), kBorrowedExperts * held_bytes(largest.up),
          kBorrowedExperts * held_bytes(largest.down), kBorrowedExperts * bias_bytes(largest)};
}

// For a share with no portion.
void add_footprint(const ModelLayout& layout, const Share& share, const Capacity& capacity,
                   Footprint& sum) {
  const ModelConfig& config = layout.config;
  sum.scratch += scratch_bytes(config, share, capacity);
  for (const uint64_t bytes : borrowing_sizes(layout, share, capacity)) sum.scratch += bytes;
  each_slice(
      layout, share, capacity.mtp,
      [&](const TensorSlice& matrix) { sum.weights += held_bytes(matrix); },
      [&](const TensorSlice& vector) { sum.weights += vector_bytes(vector); });
  sum.weights += checksum_bytes(table_of(layout, share));
  const auto add_memory = [&](std::span<const Block> blocks, const Capacity& theirs) {
    const Footprint memory = memory_of(blocks, theirs);
    sum.kv_cache += memory.kv_cache;
    sum.recurrent_state += memory.recurrent_state;
  };
  each_run_of_blocks(config, share, capacity, add_memory);
}

// For a share with no portion.
void add_buffer_sizes(const ModelLayout& layout, const Share& share, const Capacity& capacity,
                      std::vector<uint64_t>& sizes) {
  const ModelConfig& config = layout.config;
  sizes.push_back(workspace_bytes(config, capacity));
  std::ranges::copy(borrowing_sizes(layout, share, capacity), std::back_inserter(sizes));
  ScratchOf<int> scratch{};
  scratch.each(config, capacity, share.has_head(config),
               [&](int /*buffer*/, uint64_t bytes) { sizes.push_back(bytes); });
  each_part(
      layout, share, capacity.mtp,
      [&](const TensorSlice& matrix) { sizes.push_back(held_bytes(matrix)); },
      [](const TensorSlice& /*vector*/) {},
      [&](std::span<const NetworkLayout> all, const auto& held) {
        if (held.empty()) return;
        for (const TensorSlice* stack : {&all[0].gate, &all[0].up, &all[0].down}) {
          sizes.push_back(held.size() * held_bytes(*stack));
        }
      });
  each_run_of_blocks(config, share, capacity,
                     [&](std::span<const Block> blocks, const Capacity& theirs) {
                       for (const Block& block : blocks) {
                         const Needs needs = block.needs();
                         std::ranges::copy(needs.pages.sizes(theirs), std::back_inserter(sizes));
                         std::ranges::copy(needs.slot.sizes(theirs), std::back_inserter(sizes));
                       }
                     });
}

// Calls `add` with the model, or the portion's part of it, and then with any draft model.
template <typename Add>
void each_model(const ModelLayout& layout, const Share& share, const Capacity& capacity, Add add) {
  if (share.portion) {
    add(layout_for(layout, share), without_portion(share), capacity);
  } else {
    add(layout, share, capacity);
  }
  if (!share.has_draft_model(layout.config, capacity)) return;
  if (!layout.draft_model) fail("the plan counts on a draft model, and there is none");
  const ModelLayout& small = *layout.draft_model;
  add(small, whole_share(small.config), capacity_of_draft_model(capacity));
}

}  // namespace

Footprint footprint(const ModelLayout& layout, const Share& share, const Capacity& capacity) {
  Footprint sum;
  each_model(layout, share, capacity, [&](const auto&... model) { add_footprint(model..., sum); });
  return sum;
}

std::vector<uint64_t> buffer_sizes(const ModelLayout& layout, const Share& share,
                                   const Capacity& capacity) {
  std::vector<uint64_t> sizes;
  each_model(layout, share, capacity,
             [&](const auto&... model) { add_buffer_sizes(model..., sizes); });
  return sizes;
}

NetworkLayout largest_expert(const ModelLayout& layout) {
  NetworkLayout largest;
  for (const LayerLayout& layer : layout.layers) {
    const std::span<const NetworkLayout> experts = experts_of(layer);
    if (experts.empty()) continue;
    for (const auto matrix : {&NetworkLayout::gate, &NetworkLayout::up, &NetworkLayout::down}) {
      const TensorSlice& own = experts.front().*matrix;
      if (held_bytes(own) > held_bytes(largest.*matrix)) largest.*matrix = own;
    }
    // Biases have one shape in every layer.
    NetworkLayout::each_bias([](const TensorSlice& own, TensorSlice& kept) { kept = own; },
                             experts.front(), largest);
  }
  return largest;
}

uint64_t held_bytes(const TensorSlice& matrix) {
  return round_up(matrix.rows, kTileRows) * encoded_size(matrix.type, matrix.columns);
}

uint64_t held_bytes(const NetworkLayout& expert) {
  return held_bytes(expert.gate) + held_bytes(expert.up) + held_bytes(expert.down) +
         bias_bytes(expert);
}

uint64_t held_bytes_without_experts(std::span<const BlockLayout> blocks) {
  uint64_t bytes = 0;
  for (const BlockLayout& block : blocks) {
    BlockLayout::each_matrix([&](const auto& matrix) { bytes += held_bytes(matrix); }, block);
    BlockLayout::each_vector([&](const auto& vector) { bytes += vector_bytes(vector); }, block);
    bytes += checksum_bytes(block.table);
  }
  return bytes;
}

Footprint memory_of(std::span<const Block> blocks, const Capacity& capacity) {
  Footprint memory;
  for (const Block& block : blocks) {
    const Needs needs = block.needs();
    memory.kv_cache += needs.pages.bytes(capacity);
    memory.recurrent_state += needs.slot.bytes(capacity);
  }
  return memory;
}

uint64_t host_copy_bytes(const ModelConfig& config, const Share& share, const Capacity& capacity) {
  const bool has_head = share.has_head(config);
  const uint64_t activations = sizeof(float) * capacity.step_tokens * config.width;
  const uint64_t result = has_head && config.generates()
                              ? sizeof(float) * capacity.step_outputs * config.vocabulary
                              : config.streams.count * activations;
  // Embeddings, states, the pairs that they make, and the states that are kept.
  const uint64_t mtp = (1 + 3 * config.mtp_streams.count) * activations +
                       sizeof(float) * mtp_history(capacity).rows() * config.mtp_state_width();
  const uint64_t drafting = has_head && capacity.mtp ? mtp : 0;
  // A residual that passes between stages is a message at either end, both as bytes and parsed.
  const int ends = !share.owns_layers() ? 0 : (share.embeds() ? 0 : 1) + (has_head ? 0 : 1);
  const uint64_t others = drafting + activations * config.streams.count * 2 * ends;
  if (!config.is_portion())
    return result + (config.moe.experts != 0 ? 2 * activations : 0) + others;
  // A partner has its terms of two exchanges, and their sums. Each link has a message leaving, one
  // arriving and one parsed. Logits pass the same way.
  return 3 * (result + (1 + uint64_t{config.other_partners}) * activations) + others;
}

uint64_t workspace_bytes(const ModelConfig& config, const Capacity& capacity) {
  // A quantized value takes 2.25 bytes at most, and only a few types' forms take over 1.5. A
  // block's input may meet six types of weights. What the block makes of it meets no more than two,
  // or has one form and a float beside it.
  constexpr uint64_t kBytesPerInput = 12;
  constexpr uint64_t kBytesPerInnerInput = 6;
  // An FFN's hidden values are held as floats and quantized.
  constexpr uint64_t kBytesPerFourHidden = 25;
  constexpr uint64_t kBytesPerListing = 64;
  // Partial results of attention over a context that is split among threads.
  constexpr uint64_t kFixedBytes = 8 << 20;
  const StepRoom room = config.step_room();
  const uint32_t inner_inputs =
      std::max(capacity.mtp ? 2 * config.mtp_state_width() : 0, room.product_inputs);
  const uint64_t input_bytes =
      std::max(config.width * kBytesPerInput, inner_inputs * kBytesPerInnerInput);
  const uint64_t hidden_bytes = ceil_div<uint64_t>(room.hidden_values, 4) * kBytesPerFourHidden;
  // An indexer's scores of the longest context, for a few rows at a time.
  constexpr uint64_t kScoredRows = 16;
  const uint64_t pools =
      room.scored_period != 0 ? uint64_t{capacity.pages} * kPageTokens / room.scored_period : 0;
  return kFixedBytes + kScoredRows * pools * sizeof(float) +
         capacity.step_tokens * (input_bytes + hidden_bytes + room.listings * kBytesPerListing);
}

}  // namespace shoal
