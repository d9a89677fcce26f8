#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "engine/model/axis.h"
#include "engine/model/block_tensors.h"
#include "engine/model/blocks/indexer.h"
#include "engine/model/keys.h"
#include "engine/model/needs.h"
#include "engine/model/tensor_source.h"

namespace shoal {

// How queries and keys are normalised before RoPE turns them.
enum class QkNorm : uint8_t {
  kNone,
  kEachHead,
  kEachHeadIfStored,  // in a family where only the file's tensors tell
  kAllHeads,          // as one row, whose squares a tensor split must sum over its partners
};

inline constexpr std::string_view kHeadsAxis = "heads";

// In tokens, of which there are at least two.
uint32_t read_window(const Keys& keys);

// The matrices of the queries, the keys and the values, which some files keep in one tensor.
std::array<TensorSlice, 3> take_projections(const TensorsUnder& layer, uint32_t width,
                                            uint32_t queries, uint32_t keys);
// Their biases, if there are any.
std::array<TensorSlice, 3> take_biases(const TensorsUnder& layer, uint32_t queries, uint32_t keys);

// Causal grouped-query attention: to every earlier token, to a window of the last few, or to those
// that an indexer picks.
struct Attention {
  enum Matrices : uint8_t { kOutput, kQuery, kKey, kValue };
  enum Vectors : uint8_t {
    kQueryBias,
    kKeyBias,
    kValueBias,
    kQueryNorm,
    kKeyNorm,
    kOutputBias,
    kSinks
  };
  enum Histories : uint8_t { kWindowKeys, kWindowValues };

  AttentionConfig shape;
  QkNorm qk_norm = QkNorm::kNone;
  uint32_t heads_elsewhere = 0;  // the query heads that a tensor split leaves to other partners
  // So many tokens, its own included. They are slot state, and then the block has no pages.
  uint32_t window = 0;
  bool has_sinks = false;
  bool has_output_bias = false;
  std::optional<Indexer> indexer;

  static Attention read(const Keys& keys, QkNorm qk_norm = QkNorm::kNone);

  BlockLayout take_tensors(const TensorsUnder& layer, uint32_t width) const;
  std::vector<Axis> axes(const BlockLayout& layout) const;
  void narrow(const Cuts& cuts, BlockLayout& layout);
  Needs needs() const;
  // The queries, the keys, the values, the heads' results, and the mean squares of the first two.
  Pooler::TemporariesBefore<5> temporaries() const {
    return {shape.gated_query_width(), shape.kv_width(), shape.kv_width(), shape.query_width(), 2};
  }

  bool operator==(const Attention&) const = default;
};

}  // namespace shoal
