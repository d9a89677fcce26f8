// The forward pass of every family: the way of a step's rows through blocks, and to logits.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/backend/backend.h"
#include "engine/model/scratch.h"
#include "engine/runtime/all_reduce.h"
#include "engine/runtime/block_state.h"
#include "engine/runtime/borrowed_experts.h"
#include "engine/runtime/ngram_lookup.h"
#include "engine/runtime/shard.h"
#include "engine/runtime/weights.h"

namespace shoal {

using Scratch = ScratchOf<std::unique_ptr<Buffer>>;

// The host's side of what a step sends to the device and to other workers.
struct HostBuffers {
  std::array<std::vector<float>, kMostAngles> angles;
  std::vector<float> rows;
  std::vector<ExpertChoice> choices;
};

// A block on a device. Borrows everything.
struct HeldBlock {
  uint32_t layer;
  const Body& body;
  const BlockWeights& weights;
  const BlockState& state;
  const ExpertBank* experts;  // null if the device holds none of the layer's
};

// A layer on a device. Borrows everything.
struct HeldLayer {
  uint32_t index;
  const Layer& blocks;
  std::span<const BlockWeights> weights;
  const LayerState& state;
  const ExpertBank* experts;

  size_t size() const { return blocks.size(); }
  HeldBlock operator[](size_t at) const {
    return {index, blocks[at].body, weights[at], state[at], experts};
  }
};

// One step's way through a shard's layers. Borrows everything; the shard's thread calls.
struct Forward {
  Backend& backend;
  const ModelConfig& config;
  std::span<const Rotary> rotaries;  // one for each of the model's angles
  const Scratch& scratch;
  Peers peers;
  HostBuffers& host;
  BorrowedExperts* borrowed = nullptr;
  NgramLookup* ngrams = nullptr;
  Streams streams = config.streams;  // of the residual, which an MTP head may change
  uint32_t rows = 0;
  uint32_t last_position = 0;               // the highest of their tokens'
  uint32_t first_row = 0;                   // of those, in the batch that was last begun
  uint32_t vocabulary = config.vocabulary;  // logits are made for only the first so many tokens
  // An overlapped step has a Forward for each half, with a lane of its own.
  const Scratch::Lane* lane = scratch.lanes.data();
  Forward* other_half = nullptr;
  bool block_is_open = false;
  std::optional<AllReduce> exchange;  // of the open block, if there are partners

  Rows view(const std::unique_ptr<Buffer>& buffer, uint32_t width) const {
    return {buffer.get(), rows, width};
  }
  Rows residual() const { return view(lane->residual, streams.count * config.width); }
  Rows normed() const { return view(scratch.normed, config.width); }
  // Those that this device makes logits for. A partner may have none.
  Range own_tokens() const {
    const Range held = config.tokens.value_or(Range{0, config.vocabulary});
    return {std::min(held.first, vocabulary), std::min(held.end, vocabulary)};
  }

  // Names the batch that the calls below mean. It must stay alive while they are made.
  void begin(const Batch& batch);
  // The same for `outputs_of` the batch so far, whose other rows it drops from the residual.
  void narrow(const Batch& outputs);
  // The same for some rows of the batch that was last begun, from `first` on.
  void turn_to(const Batch& part, uint32_t first);

  void embed(const Matrix& table, Rows output) const;
  // Begins the residual.
  void enter(const Matrix& table) const;
  // Makes normalised rows of the model's width from rows of the residual. Uses the temporaries.
  void read(const ReaderWeights& reader, Rows from, Rows to) const { read(reader, from, {}, to); }
  // Of the residual, where norms come after.
  void norm_in_place(const ReaderWeights& norm) const;
  void layer(const HeldLayer& held);
  // Runs a block for some of the step's rows. Unless that is all of them, it `can_divide`.
  void block_for(const HeldBlock& block, Range some);
  // Reads from the residual, normalises, runs the body, and sends its terms to any partners.
  void open_block(const HeldBlock& block);
  // Waits for their sum, and writes it back. Does nothing if no block is open.
  void close_block();
  // Caches all that later tokens need of a layer that `can_only_cache`. The residual stays.
  void only_cache(const HeldLayer& held) const;
  // All that later steps need of a layer, in a step whose rows will all be undone.
  void only_settle(const HeldLayer& held) const;
  // Makes the outputs' logits. The residual stays.
  void head(const ReaderWeights& exit, const Matrix& output, uint32_t outputs) const;
  // Its two halves: the outputs' normalised rows, and the logits of such rows.
  Rows final_states(const ReaderWeights& exit, uint32_t outputs) const;
  void logits_of(Rows states, const Matrix& output) const;

  // For a body: rows of the widths that it has stated.
  template <size_t kCount>
  std::array<Rows, kCount> temporaries(const std::array<uint32_t, kCount>& widths,
                                       size_t first = 0) const {
    std::array<Rows, kCount> all;
    for (size_t at = 0; at < kCount; ++at)
      all.at(at) = view(scratch.temporaries.at(first + at), widths.at(at));
    return all;
  }
  // By those of the model's angles, after a norm of each head if there are weights for one.
  Rotation rotation(uint32_t angles, const Buffer* norm, uint32_t heads, uint32_t head_size) const;
  // Replaces the terms with the sum of all partners', if there are any.
  void all_reduce(Rows terms) const;

 private:
  void read(const ReaderWeights& reader, Rows from, Rows write_weights, Rows to) const;
  Rows write_weights() const { return view(lane->write_weights, streams.write_weights()); }
  // What the open block's body adds its result to.
  Rows terms() const;
  AllReduce begin_exchange(Rows terms) const;
};

// One for each of the model's angles.
std::vector<Rotary> rotaries_of(const ModelConfig& config, std::span<const float> divisors = {});

// The rows of a batch that yield logits, as a batch for such a layer.
Batch outputs_of(const Batch& batch);

}  // namespace shoal
