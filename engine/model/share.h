// One worker's share of a model, and the memory that it takes. The planner and the worker use
// the same functions, so a plan's figures are what gets allocated.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "engine/model/layout.h"
#include "engine/model/portion.h"

namespace shoal {

// Tokens in one page of the KV cache.
inline constexpr uint32_t kPageTokens = 32;

// A back end may pad a matrix to a multiple of this many rows.
inline constexpr uint32_t kTileRows = 16;

// The most tokens of a sequence that can be undoable at once.
inline constexpr uint32_t kMaxDraftTokens = 256;

enum class CacheType : uint8_t { kF16, kF32, kQ8_0, kQ4_0 };

// The quantized cache types keep a scale for each block of this many values of a head.
inline constexpr uint32_t kCacheBlockValues = 32;

constexpr bool is_quantized(CacheType type) {
  return type == CacheType::kQ8_0 || type == CacheType::kQ4_0;
}

// The size of `values` cached keys or values, in whole blocks if the type has them.
constexpr uint64_t cache_bytes(CacheType type, uint64_t values) {
  if (is_quantized(type)) return values / kCacheBlockValues * (type == CacheType::kQ8_0 ? 34 : 18);
  return values * (type == CacheType::kF16 ? 2 : 4);
}

struct Share {
  // The layers that this worker owns: none, for one that only hosts experts. The owner of the
  // first layer embeds, and the owner of the last has the output head.
  uint32_t first_layer = 0;
  uint32_t end_layer = 0;
  // The routed experts that it holds, ascending, by layer: its own layers' and others'.
  std::map<uint32_t, std::vector<uint32_t>> experts;
  // In a tensor split, its part of all those.
  std::optional<Portion> portion;

  bool owns_layers() const { return first_layer < end_layer; }
  bool embeds() const { return owns_layers() && first_layer == 0; }
  bool has_head(const ModelConfig& config) const {
    return owns_layers() && end_layer == config.layers();
  }
  bool operator==(const Share&) const = default;
};

// A range of layers with all their experts.
Share share_of_layers(const ModelConfig& config, uint32_t first_layer, uint32_t end_layer);

// The same for a partner in a tensor split.
Share share_of_layers(const ModelConfig& config, uint32_t first_layer, uint32_t end_layer,
                      const Portion& portion);

// The model as the holder of `share` sees it: narrowed to its portion, if it has one.
ModelLayout layout_for(const ModelLayout& layout, const Share& share);

// What every worker of a plan sets aside for sequences and steps.
struct Capacity {
  uint32_t pages = 0;         // in the KV pool that all sequences share
  uint32_t slots = 0;         // sequences that can hold recurrent state at once
  uint32_t step_tokens = 0;   // the most tokens in a step
  uint32_t step_outputs = 0;  // the most rows of logits from a step
  CacheType key_type = CacheType::kF16;
  CacheType value_type = CacheType::kF16;
  uint32_t snapshots = 0;     // recurrent states that can be kept beside the slots'
  uint32_t draft_tokens = 0;  // the most that are undoable in a slot, or that the MTP head guesses
  bool mtp = false;           // whether the last stage holds the MTP head, with all its experts

  bool operator==(const Capacity&) const = default;
};

// In bytes.
struct Footprint {
  uint64_t weights = 0;
  uint64_t kv_cache = 0;
  uint64_t recurrent_state = 0;
  uint64_t scratch = 0;

  uint64_t total() const { return weights + kv_cache + recurrent_state + scratch; }
};

// Throws unless the share and the capacity make sense for this model. The portion is checked by
// whatever narrows a layout to it, as the functions below do.
void validate(const ModelConfig& config, const Share& share, const Capacity& capacity);

// All that loading `share` reads from the model's files, beyond their headers, as slices with no
// pick. `mtp` is the capacity's.
std::vector<TensorSlice> slices_of(const ModelLayout& layout, const Share& share, bool mtp = false);

// Of the share's weights in their file's types, where `layout` is its `layout_for`.
uint64_t weight_bytes(const ModelLayout& layout, const Share& share, bool mtp);

Footprint footprint(const ModelLayout& layout, const Share& share, const Capacity& capacity);

// The terms of the sum, for a planner that searches among shares.
uint64_t held_bytes(const TensorSlice& matrix);
uint64_t held_bytes(const FeedForwardOf<TensorSlice>& expert);
uint64_t held_bytes_without_experts(const LayerLayout& layer);
uint64_t kv_bytes_per_layer(const ModelConfig& config, const Capacity& capacity);
// With the slots' logs and the snapshots.
uint64_t recurrent_bytes_per_layer(const ModelConfig& config, const Capacity& capacity);
uint64_t scratch_bytes(const ModelConfig& config, const Capacity& capacity, bool has_head);

// The host's copies of what leaves the device: a step's result, and both sides of an exchange.
uint64_t host_copy_bytes(const ModelConfig& config, const Capacity& capacity, bool has_head);
// The part of the scratch that a back end lays out as it likes.
uint64_t workspace_bytes(const ModelConfig& config, const Capacity& capacity);

}  // namespace shoal
