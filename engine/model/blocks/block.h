#pragma once

#include <concepts>
#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "engine/model/blocks/attention.h"
#include "engine/model/blocks/channel_delta_net.h"
#include "engine/model/blocks/compressed_attention.h"
#include "engine/model/blocks/delta_net.h"
#include "engine/model/blocks/dense.h"
#include "engine/model/blocks/encoder_attention.h"
#include "engine/model/blocks/latent_attention.h"
#include "engine/model/blocks/mixture.h"
#include "engine/model/blocks/ngrams.h"
#include "engine/model/blocks/perceptron.h"

namespace shoal {

// All that the rest of Shoal knows of a kind of body, apart from its `run` in runtime/blocks/.
template <typename Kind>
concept BodyKind = requires(const Kind body, Kind narrowed, const TensorsUnder layer,
                            uint32_t width, BlockLayout layout, const Cuts cuts) {
  // Which of its layer's tensors it has, in a model of that width.
  { body.take_tensors(layer, width) } -> std::same_as<BlockLayout>;
  // How it may be cut. An axis comes after the one that it runs beside.
  { body.axes(layout) } -> std::same_as<std::vector<Axis>>;
  // Makes it, and its tensors, a smaller one of the same kind. Any range may be empty.
  narrowed.narrow(cuts, layout);
  { body.needs() } -> std::same_as<Needs>;
};

template <BodyKind... Kinds>
using BodyOf = std::variant<Kinds...>;

using Body = BodyOf<Attention, LatentAttention, CompressedAttention, DeltaNet, ChannelDeltaNet,
                    Ngrams, Dense, Mixture, EncoderAttention, Perceptron>;

// A block reads from the residual, normalises, runs its body, sums that over a tensor split's
// partners, and writes the sum back.
struct Block {
  std::string_view norm;  // the name of its norm's tensor in its layer, without ".weight"
  Body body;
  std::string_view mixer;  // what the names of the tensors that mix streams for it begin with

  Needs needs() const {
    return std::visit([](const auto& kind) { return kind.needs(); }, body);
  }
};

// Its blocks in the order that they run: usually one that mixes tokens, and a network. At most one
// of them has routed experts.
using Layer = std::vector<Block>;

}  // namespace shoal
