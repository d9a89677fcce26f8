#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/base/numbers.h"
#include "engine/gguf/metadata.h"
#include "engine/model/blocks/block.h"
#include "engine/model/rope.h"
#include "engine/model/streams.h"
#include "engine/model/summary.h"

namespace shoal {

// A GGUF file has one count of experts for all the layers that route.
struct MoeConfig {
  uint32_t experts = 0;  // zero if no layer does
  uint32_t experts_used = 0;
};

MoeConfig moe_of(std::span<const Layer> layers);

// The factors on what enters the residual, and on what is read from it at the end.
struct Scales {
  float embedding = 1;
  float update = 1;  // of each block's result
  float logits = 1;
};

// A model as its family describes it from a file's keys.
struct ModelConfig {
  std::string architecture;
  uint32_t width = 0;
  uint32_t vocabulary = 0;
  uint32_t context = 0;
  float epsilon = 0;
  Scales scales;
  Summary summary = Summary::kNone;
  // An encoder's tokens see those after them too, so it reads each text whole, in one step, and
  // remembers nothing.
  bool is_encoder = false;
  Rope rope;
  RopeOverrides rope_overrides;   // which `rope` includes, and which a worker must be told
  std::vector<Angles> angles{1};  // that blocks name by their places here
  Streams streams;
  ReaderNames exit{"output_norm"};  // of what the output head reads the residual by
  std::vector<Layer> trunk;
  Streams mtp_streams;
  ReaderNames mtp_exit{"nextn.shared_head_norm"};
  Layer mtp_layer;  // of the family's MTP head, if any; a layout keeps it only if the file does
  MoeConfig moe;    // `moe_of` the trunk
  // Of a portion of a model: the tokens that its embedding and output head have rows for.
  std::optional<Range> tokens;
  uint32_t other_partners = 0;

  bool generates() const { return summary == Summary::kNone; }
  // Of the row that a model which does not generate gives for a text.
  uint32_t summary_width() const { return summary == Summary::kScore ? 1 : width; }
  bool is_portion() const { return tokens.has_value(); }
  uint32_t layers() const { return static_cast<uint32_t>(trunk.size()); }
  // Of a token's row of the residual.
  uint32_t residual_width() const { return streams.count * width; }
  // Of the state that the MTP head pairs with a token.
  uint32_t mtp_state_width() const { return mtp_streams.count * width; }
  // Of the picks that a block before this one makes and a later one reads. No budget if none.
  Picking lent_across(uint32_t layer, uint32_t block) const;
  // For a family. Finds or adds such angles, for heads of that size. Throws an Error if the heads
  // are too small for RoPE, or if there would be too many tables.
  uint32_t angles_for(const Angles& wanted, uint32_t head_size);
  // The routed experts of a layer of the trunk: `moe.experts`, or none.
  uint32_t experts_in(uint32_t layer) const;
  // What holds a step of any of its blocks.
  StepRoom step_room() const;
  // The bodies of all its blocks, each once.
  std::vector<Body> distinct_bodies() const;
};

// Throws an Error that names an unsupported architecture or an impossible value. `tensors` are the
// file's, if they are at hand.
ModelConfig read_config(const gguf::Metadata& metadata, uint32_t vocabulary,
                        const RopeOverrides& rope = {}, const TensorSource* tensors = nullptr);

}  // namespace shoal
