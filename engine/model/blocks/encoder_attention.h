#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "engine/model/axis.h"
#include "engine/model/block_tensors.h"
#include "engine/model/needs.h"
#include "engine/model/tensor_source.h"
#include "engine/ops/parameters.h"

namespace shoal {

// Attention of each token to all of its text, which is one segment of one step. It remembers
// nothing, and is never cut.
struct EncoderAttention {
  enum Roles : uint8_t { kOutput, kQuery, kKey, kValue };  // of the matrices, and of their biases

  AttentionConfig shape;

  BlockLayout take_tensors(const TensorsUnder& layer, uint32_t width) const;
  static std::vector<Axis> axes(const BlockLayout& /*layout*/) { return {}; }
  static void narrow(const Cuts& /*cuts*/, BlockLayout& /*layout*/) {}
  Needs needs() const;

  // The queries, the keys, the values, and the heads' results.
  std::array<uint32_t, 4> temporaries() const {
    return {shape.query_width(), shape.kv_width(), shape.kv_width(), shape.query_width()};
  }

  bool operator==(const EncoderAttention&) const = default;
};

}  // namespace shoal
