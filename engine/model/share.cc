#include "engine/model/share.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <numeric>
#include <utility>
#include <variant>

#include "engine/base/error.h"
#include "engine/model/share_parts.h"

namespace shoal {
namespace {

constexpr uint32_t kMaxPages = (1U << 30) / kPageTokens;
constexpr uint32_t kMaxSlots = 1 << 16;
constexpr uint32_t kMaxStepTokens = 1 << 16;
// A message between stages is at most 1 GiB, and has more in it than the residual.
constexpr uint64_t kMaxResidualBytes = 896 << 20;

void check_range(const char* what, uint32_t value, uint32_t most) {
  if (value == 0 || value > most) fail(what, " must be from 1 to ", most, ", not ", value);
}

void check_quantizable_cache(const Layer& layer) {
  for (const Block& block : layer) {
    const uint32_t head_size = block.needs().pages.head_size;
    if (head_size % kCacheBlockValues == 0) continue;
    fail("a quantized KV cache needs heads of a multiple of ", kCacheBlockValues,
         " values, and this model's have ", head_size, "; use f16");
  }
}

void check_cut(const ModelConfig& config, const Share& share, uint32_t layer, uint32_t block,
               RowDivision division) {
  if (block != 0 && !(share.owns_layers() && can_cut(config, layer, block))) {
    fail("a share cannot begin or end at block ", block, " of layer ", layer);
  }
  if (!division) return;
  if (!can_divide(config, layer, block))
    fail("block ", block, " of layer ", layer, " cannot be divided");
  if (std::max(division.of_streams, division.of_prompts) > RowDivision::kWhole) {
    fail("a stage cannot run a block for more than all of its rows");
  }
  if (!share.experts.contains(layer) || share.experts.at(layer).size() != config.moe.experts) {
    fail("a share that divides a block of layer ", layer, " must hold all of its experts");
  }
}

template <typename... Kinds>
bool is_one_of(const Block& block) {
  return (std::holds_alternative<Kinds>(block.body) || ...);
}

}  // namespace

Range Share::rows_run(uint32_t layer, uint32_t block, const Batch& batch) const {
  const auto earlier = [&](RowDivision division) {
    return static_cast<uint32_t>(division.earlier_rows(batch.rows(), batch.is_mostly_prompts()));
  };
  return {layer == first_layer && block == first_block ? earlier(first_division) : 0,
          layer == end_layer && block == end_block ? earlier(end_division) : batch.rows()};
}

Share share_of_layers(const ModelConfig& config, uint32_t first_layer, uint32_t end_layer) {
  Share share{first_layer, end_layer};
  std::vector<uint32_t> all(config.moe.experts);
  std::iota(all.begin(), all.end(), 0);
  for (uint32_t layer = first_layer; layer < std::min(end_layer, config.layers()); ++layer) {
    if (config.experts_in(layer) != 0) share.experts[layer] = all;
  }
  return share;
}

Share share_of_layers(const ModelConfig& config, uint32_t first_layer, uint32_t end_layer,
                      const Portion& portion) {
  Share share = share_of_layers(config, first_layer, end_layer);
  if (range_on(portion.cuts, kExpertAxis).empty()) share.experts.clear();
  share.portion = portion;
  return share;
}

ModelLayout layout_for(const ModelLayout& layout, const Share& share) {
  return share.portion ? narrow(layout, *share.portion) : layout;
}

void validate(const ModelConfig& config, const Share& share, const Capacity& capacity) {
  if (share.first_layer > share.end_layer || share.end_layer > config.layers()) {
    fail("layers ", share.first_layer, " to ", share.end_layer, " are not among the model's ",
         config.layers());
  }
  check_cut(config, share, share.first_layer, share.first_block, share.first_division);
  check_cut(config, share, share.end_layer, share.end_block, share.end_division);
  for (const auto& [layer, experts] : share.experts) {
    if (layer >= config.layers()) fail("experts are asked of layer ", layer, ", past the last");
    if (std::ranges::adjacent_find(experts, std::greater_equal()) != experts.end()) {
      fail("the experts of layer ", layer, " are not in ascending order");
    }
    if (!experts.empty() && experts.back() >= config.experts_in(layer)) {
      fail("layer ", layer, " has no expert ", experts.back());
    }
  }
  if (share.portion &&
      share != share_of_layers(config, share.first_layer, share.end_layer, *share.portion)) {
    fail("a partner holds its portion of every expert of its layers, and no others");
  }
  if (!config.generates() && (share.portion || capacity.has_guesser())) {
    fail("a model that generates nothing takes neither a tensor split nor drafts");
  }
  check_range("the number of KV pages", capacity.pages, kMaxPages);
  check_range("the number of sequences", capacity.slots, kMaxSlots);
  check_range("the tokens in a step", capacity.step_tokens, kMaxStepTokens);
  if (share.owns_layers() && !share.has_head(config)) {
    check_range("the tokens in a step (-ub) between this model's stages", capacity.step_tokens,
                kMaxResidualBytes / sizeof(float) / config.residual_width());
  }
  check_range("the outputs of a step", capacity.step_outputs, kMaxStepTokens);
  if (capacity.snapshots > kMaxSlots) fail(capacity.snapshots, " snapshots are over ", kMaxSlots);
  if (capacity.draft_tokens > kMaxDraftTokens) {
    fail("drafts of ", capacity.draft_tokens, " tokens are over the limit of ", kMaxDraftTokens);
  }
  if (capacity.mtp && capacity.draft_model) fail("drafts come from the MTP head or from a model");
  if (is_quantized(capacity.key_type) || is_quantized(capacity.value_type)) {
    std::ranges::for_each(config.trunk, check_quantizable_cache);
    check_quantizable_cache(config.mtp_layer);
  }
}

std::vector<TensorSlice> slices_of(const ModelLayout& layout, const Share& share, bool mtp) {
  if (share.portion) return slices_of(layout_for(layout, share), without_portion(share), mtp);
  std::vector<TensorSlice> slices;
  const auto keep = [&](const TensorSlice& slice) {
    if (slice) std::ranges::move(slice.stored_rows(), std::back_inserter(slices));
  };
  each_slice(layout, share, mtp, keep, keep);
  keep(table_of(layout, share));
  return slices;
}

TensorSlice table_of(const ModelLayout& layout, const Share& share) {
  for (uint32_t layer = share.first_layer; layer < share.layers_run().end; ++layer) {
    for (const BlockLayout& block : share.blocks_run(layer, layout.layers[layer])) {
      if (block.table) return block.table;
    }
  }
  return {};
}

uint64_t table_bytes(const ModelLayout& layout, const Share& share) {
  return table_of(layout_for(layout, share), share).bytes();
}

uint64_t weight_bytes(const ModelLayout& layout, const Share& share, bool mtp) {
  uint64_t bytes = 0;
  const auto count = [&](const TensorSlice& slice) { bytes += slice.bytes(); };
  each_slice(layout, share, mtp, count, count);
  return bytes;
}

bool can_cut(const ModelConfig& config, uint32_t layer, uint32_t block) {
  if (block == 0) return true;
  if (layer == 0 || layer >= config.layers() - 1 || block >= config.trunk[layer].size())
    return false;
  return std::ranges::none_of(std::span(config.trunk[layer]).first(block),
                              [](const Block& each) { return each.needs().experts != 0; });
}

bool can_divide(const ModelConfig& config, uint32_t layer, uint32_t block) {
  if (block == 0 || !can_cut(config, layer, block) || block + 1 != config.trunk[layer].size())
    return false;
  // Routing by token would need to know which of the step's rows these are.
  const auto* mixture = std::get_if<Mixture>(&config.trunk[layer][block].body);
  return mixture != nullptr && mixture->routed_tokens == 0;
}

// These two go by kinds, and not by what they need: partners must agree, and one may hold no heads.
bool can_only_cache(const Layer& layer) {
  return is_one_of<Attention, LatentAttention, CompressedAttention>(layer.front()) &&
         std::all_of(layer.begin() + 1, layer.end(), is_one_of<Dense, Mixture>);
}

bool can_repeat_rows(const Layer& layer) {
  const auto* attention = std::get_if<Attention>(&layer.front().body);
  return attention != nullptr && attention->window == 0 && !attention->indexer;
}

Capacity capacity_of_draft_model(const Capacity& capacity) {
  Capacity own = capacity;
  own.step_tokens = std::min(capacity.step_tokens + capacity.step_outputs + capacity.draft_tokens,
                             kMaxStepTokens);
  own.step_outputs = std::min(capacity.step_outputs, capacity.slots);
  own.draft_tokens = 2 * capacity.draft_tokens;
  own.draft_model = false;
  own.borrow_from_rows = 0;
  return own;
}

}  // namespace shoal
