#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "engine/model/axis.h"
#include "engine/model/block_tensors.h"
#include "engine/model/needs.h"
#include "engine/model/tensor_source.h"

namespace shoal {

// An encoder's network: two matrices with biases, and GELU between them. It is never cut.
struct Perceptron {
  enum Roles : uint8_t { kUp, kDown };  // of the matrices, and of their biases

  uint32_t hidden = 0;

  BlockLayout take_tensors(const TensorsUnder& layer, uint32_t width) const {
    BlockLayout layout;
    layout.matrices[kUp] = layer.take("ffn_up.weight", width, hidden);
    layout.vectors[kUp] = layer.take_if_present("ffn_up.bias", hidden);
    layout.matrices[kDown] = layer.take("ffn_down.weight", hidden, width);
    layout.vectors[kDown] = layer.take_if_present("ffn_down.bias", width);
    return layout;
  }
  static std::vector<Axis> axes(const BlockLayout& /*layout*/) { return {}; }
  static void narrow(const Cuts& /*cuts*/, BlockLayout& /*layout*/) {}
  Needs needs() const {
    return {.room = {.temporaries = padded(temporaries()), .product_inputs = hidden}};
  }

  std::array<uint32_t, 1> temporaries() const { return {hidden}; }

  bool operator==(const Perceptron&) const = default;
};

}  // namespace shoal
