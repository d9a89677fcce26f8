#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "engine/model/axis.h"
#include "engine/model/block_tensors.h"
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

// Causal grouped-query attention over a paged KV cache.
struct Attention {
  enum Matrices : uint8_t { kOutput, kQuery, kKey, kValue };
  enum Vectors : uint8_t { kQueryBias, kKeyBias, kValueBias, kQueryNorm, kKeyNorm };

  AttentionConfig shape;
  QkNorm qk_norm = QkNorm::kNone;
  uint32_t heads_elsewhere = 0;  // the query heads that a tensor split leaves to other partners

  static Attention read(const Keys& keys, QkNorm qk_norm = QkNorm::kNone);

  BlockLayout take_tensors(const TensorsUnder& layer, uint32_t width) const;
  std::vector<Axis> axes(const BlockLayout& layout) const;
  void narrow(const Cuts& cuts, BlockLayout& layout);
  Needs needs() const;
  // The queries, the keys, the values, the heads' results, and the mean squares of the first two.
  std::array<uint32_t, 5> temporaries() const {
    return {shape.gated_query_width(), shape.kv_width(), shape.kv_width(), shape.query_width(), 2};
  }

  bool operator==(const Attention&) const = default;
};

}  // namespace shoal
