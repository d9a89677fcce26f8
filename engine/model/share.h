// One worker's share of a model, and the rules for cutting one.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "engine/model/layout.h"
#include "engine/model/portion.h"
#include "engine/ops/batch.h"
#include "engine/ops/capacity.h"

namespace shoal {

// Both stages at a cut may hold the block that follows it, and divide its rows. This is how many
// eighths of a step's rows the earlier one runs it for. Stages that are level for streams are not
// so for a prompt, which has other costs, so each has its own.
struct RowDivision {
  static constexpr uint32_t kWhole = 8;

  uint32_t of_streams = 0;
  uint32_t of_prompts = 0;

  explicit operator bool() const { return of_streams != 0 || of_prompts != 0; }
  // They are the step's first rows. A planner's steps may have a fraction of a row.
  double earlier_rows(double rows, bool is_prompt) const {
    return std::min(rows, std::round(rows * (is_prompt ? of_prompts : of_streams) / kWhole));
  }
  bool operator==(const RowDivision&) const = default;
};

struct Share {
  // The layers that this worker owns: none, for one that only hosts experts. The owner of the
  // first layer embeds, and the owner of the last has the output head.
  uint32_t first_layer = 0;
  uint32_t end_layer = 0;
  // The routed experts that it holds, ascending, by layer: its own layers' and others'.
  std::map<uint32_t, std::vector<uint32_t>> experts;
  // In a tensor split, its part of all those.
  std::optional<Portion> portion;
  // A layer split may be cut within a layer, which then belongs to the later stage. So many blocks
  // at the start of `first_layer` are left to the stage before, and of `end_layer` are run here.
  uint32_t first_block = 0;
  uint32_t end_block = 0;
  // Of the blocks that follow those two cuts.
  RowDivision first_division;
  RowDivision end_division;

  // Those that it runs any blocks of.
  Range layers_run() const { return {first_layer, end_layer + (end_block != 0 ? 1 : 0)}; }
  // Of one of those. The end may lie beyond its last.
  Range blocks_run(uint32_t layer) const {
    const uint32_t end = end_block + (end_division ? 1 : 0);
    return {layer == first_layer ? first_block : 0, layer == end_layer ? end : UINT32_MAX};
  }
  // The same, of something that has an entry for each of the layer's blocks.
  template <typename Entry>
  std::span<const Entry> blocks_run(uint32_t layer, const std::vector<Entry>& all) const {
    const Range run = blocks_run(layer);
    return std::span(all).first(std::min<size_t>(run.end, all.size())).subspan(run.first);
  }
  // Which of a batch's rows it runs one of those for.
  Range rows_run(uint32_t layer, uint32_t block, const Batch& batch) const;
  bool owns_layers() const { return first_layer < end_layer; }
  bool embeds() const { return owns_layers() && first_layer == 0; }
  bool has_head(const ModelConfig& config) const {
    return owns_layers() && end_layer == config.layers();
  }
  // A draft model is not cut, so of the last stage's partners only the first has it.
  bool has_draft_model(const ModelConfig& config, const Capacity& capacity) const {
    return capacity.draft_model && has_head(config) && (!portion || portion->tokens.first == 0);
  }
  bool operator==(const Share&) const = default;
};

// A range of layers with all their experts.
Share share_of_layers(const ModelConfig& config, uint32_t first_layer, uint32_t end_layer);

inline Share whole_share(const ModelConfig& config) {
  return share_of_layers(config, 0, config.layers());
}

// A range of layers for a partner in a tensor split.
Share share_of_layers(const ModelConfig& config, uint32_t first_layer, uint32_t end_layer,
                      const Portion& portion);

// The model as the holder of `share` sees it: narrowed to its portion, if it has one.
ModelLayout layout_for(const ModelLayout& layout, const Share& share);

// Whether a stage can end before this block. A layer's owner has its routed experts, and the
// last layer stays whole, since a prompt skips most of it.
bool can_cut(const ModelConfig& config, uint32_t layer, uint32_t block);

// Whether two stages can divide this block's rows. It must end its layer and have routed experts,
// which remember nothing, and of which fewer rows read fewer.
bool can_divide(const ModelConfig& config, uint32_t layer, uint32_t block);

// Whether the layer's memory of a row can be made without the layer's result for it.
bool can_only_cache(const Layer& layer);
// Whether such a layer can then be run for those rows again. Slot state has moved on, so only if
// it keeps nothing but pages.
bool can_repeat_rows(const Layer& layer);

// A draft model has the pages, slots and snapshots of the model that it drafts for. It runs that
// model's segments with its own guesses added, and so needs longer steps and logs.
Capacity capacity_of_draft_model(const Capacity& capacity);
inline constexpr uint32_t kMaxDraftModelTokens = kMaxDraftTokens / 2;

// Throws unless the share and the capacity make sense for this model. The portion is checked by
// whatever narrows a layout to it, as the functions below do.
void validate(const ModelConfig& config, const Share& share, const Capacity& capacity);

// All that loading `share` reads from the model's files, beyond their headers, as slices with no
// pick. `mtp` is the capacity's.
std::vector<TensorSlice> slices_of(const ModelLayout& layout, const Share& share, bool mtp = false);

// The table that the share looks rows up in, if any, where `layout` is its `layout_for`.
TensorSlice table_of(const ModelLayout& layout, const Share& share);
// Its size, for the whole model's `layout`.
uint64_t table_bytes(const ModelLayout& layout, const Share& share);

// Of the share's weights but that table, in their file's types, where `layout` is its `layout_for`.
uint64_t weight_bytes(const ModelLayout& layout, const Share& share, bool mtp);

}  // namespace shoal
