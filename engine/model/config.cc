#include "engine/model/config.h"

#include <algorithm>
#include <string_view>
#include <variant>

#include "engine/base/error.h"
#include "engine/model/families/families.h"

namespace shoal {
namespace {

// The file's count includes the layers of its MTP head.
uint32_t trunk_layers(const Keys& keys, const families::Family& family,
                      const TensorSource* tensors) {
  const uint32_t all = keys.count("block_count", kMaxCount);
  const uint32_t trunk = all - keys.count("nextn_predict_layers", all - 1, 0);
  if (tensors == nullptr) return trunk;
  const auto has = [&](uint32_t layer, std::string_view name) {
    return tensors->has(concat("blk.", layer, '.', name, ".weight"));
  };
  const auto is_head = [&](uint32_t layer) {
    return has(layer, "nextn.eh_proj") || has(layer, "nextn.enorm");
  };
  const auto is_ordinary = [&](uint32_t layer) {
    const bool has_norm =
        has(layer, "attn_norm") || has(layer, "hc_attn_norm") || has(layer, "attn_output_norm");
    return has_norm && !is_head(layer);
  };
  // Without such a layer, every answer would be wrong.
  if (is_ordinary(all)) {
    fail(keys.name("block_count"), " is ", all, ", and the file has more layers than that");
  }
  if (!is_ordinary(trunk)) return trunk;
  if (family.may_miscount_head || is_head(all)) return all;
  fail(keys.name("nextn_predict_layers"), " makes layer ", trunk,
       " an MTP head, and it has none of a head's tensors");
}

// Only its last token has seen all of a text.
void check_decoder(const Keys& keys, const ModelConfig& config) {
  if (!keys.get_or("attention.causal", true)) {
    fail(config.architecture, " models whose attention is not causal are not supported");
  }
  if (config.summary == Summary::kScore) {
    fail(config.architecture,
         " models that rerank are not supported; those of the bert family are");
  }
  if (!config.generates() && config.summary != Summary::kLast) {
    fail(keys.name("pooling_type"), " asks for ",
         kSummaryNames[static_cast<size_t>(config.summary)], " pooling, and ", config.architecture,
         " models are pooled only by their last token");
  }
}

// Those of the MTP head too.
template <typename Visit>
void each_block(const ModelConfig& config, Visit visit) {
  for (const Layer& layer : config.trunk) std::ranges::for_each(layer, visit);
  std::ranges::for_each(config.mtp_layer, visit);
}

}  // namespace

MoeConfig moe_of(std::span<const Layer> layers) {
  for (const Layer& layer : layers) {
    for (const Block& block : layer) {
      const Needs needs = block.needs();
      if (needs.experts != 0) return {needs.experts, needs.experts_used};
    }
  }
  return {};
}

uint32_t ModelConfig::experts_in(uint32_t layer) const {
  uint32_t experts = 0;
  for (const Block& block : trunk[layer]) experts += block.needs().experts;
  return experts;
}

uint32_t ModelConfig::angles_for(const Angles& wanted, uint32_t head_size) {
  if (head_size < rope.size)
    fail("RoPE turns ", rope.size, " values of heads that have ", head_size);
  const auto place = static_cast<uint32_t>(std::ranges::find(angles, wanted) - angles.begin());
  if (place == kMostAngles)
    fail("pools of more than ", kMostAngles - 1, " sizes are not supported");
  if (place == angles.size()) angles.push_back(wanted);
  return place;
}

Picking ModelConfig::lent_across(uint32_t layer, uint32_t block) const {
  for (; layer < layers(); ++layer, block = 0) {
    for (const Block& each : std::span(trunk[layer]).subspan(block)) {
      if (const auto* attention = std::get_if<LatentAttention>(&each.body)) {
        return attention->indexer ? Picking{} : attention->picking;
      }
    }
  }
  return {};
}

StepRoom ModelConfig::step_room() const {
  StepRoom room = streams.room(width);
  each_block(*this, [&](const Block& block) { room.grow_to_hold(block.needs().room); });
  return room;
}

std::vector<Body> ModelConfig::distinct_bodies() const {
  std::vector<Body> bodies;
  each_block(*this, [&](const Block& block) {
    if (std::ranges::find(bodies, block.body) == bodies.end()) bodies.push_back(block.body);
  });
  return bodies;
}

ModelConfig read_config(const gguf::Metadata& metadata, uint32_t vocabulary,
                        const RopeOverrides& rope, const TensorSource* tensors) {
  const families::Family& family =
      families::find(metadata.get<std::string_view>("general.architecture"));
  const Keys keys(metadata, family.architecture);
  ModelConfig config;
  config.architecture = keys.architecture();
  config.width = keys.count("embedding_length", kMaxWidth);
  config.vocabulary = vocabulary;
  config.context = keys.count("context_length", kMaxContext);
  config.epsilon = static_cast<float>(keys.positive("attention.layer_norm_rms_epsilon", 1e-6));
  config.rope_overrides = rope;
  config.trunk.resize(trunk_layers(keys, family, tensors));
  config.summary = read_summary(keys);
  family.describe(keys, config);
  if (!config.is_encoder) check_decoder(keys, config);

  config.moe = moe_of(config.trunk);
  if (config.moe.experts == 0 && keys.count("expert_count", kMaxCount, 0) != 0) {
    fail(config.architecture, " models with experts, such as Mixtral, are not supported");
  }
  if (config.angles.empty()) {
    if (rope != RopeOverrides{})
      fail(config.architecture, " has no RoPE for those flags to change");
    return config;
  }
  config.rope.override_with(rope);
  config.context = std::max(config.context, config.rope.stretched_context);
  return config;
}

}  // namespace shoal
