#include "coordinator/convert/recipe.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/gguf/tensor_name.h"

namespace shoal::hub {
namespace {

using enum WeightType;
using gguf::parse_tensor_name;
using gguf::TensorInfo;

constexpr std::string_view kEmbedding = "token_embd.weight";
constexpr std::string_view kOutput = "output.weight";

// The type with at least as many bits whose blocks divide rows of `columns`.
WeightType fitting(WeightType type, uint64_t columns) {
  if (columns % type_info(type).block_values == 0) return type;
  if (type_info(type).block_values == 32) return kF16;
  return fitting(type == kQ4_K   ? kQ5_0
                 : type == kQ5_K ? kQ5_1
                 : type == kQ6_K ? kQ8_0
                                 : kIQ4_NL,
                 columns);
}

class Chooser {
 public:
  Chooser(std::span<const TensorInfo> tensors, uint32_t experts, const Mix& mix,
          const Recipe& recipe)
      : main_(mix.type),
        recipe_(recipe),
        experts_(experts),
        head_(std::ranges::count(tensors, kOutput, &TensorInfo::name) ? kOutput : kEmbedding) {
    for (const TensorInfo& tensor : tensors) {
      layers_ = std::max(layers_, uint64_t{parse_tensor_name(tensor.name).layer.value_or(0)} + 1);
    }
  }

  WeightType type_of(const std::string& matrix) const {
    if (matrix == kEmbedding && recipe_.embedding_type) return *recipe_.embedding_type;
    if (matrix == head_ && recipe_.output_type) return *recipe_.output_type;
    for (const TypeOverride& each : recipe_.overrides) {
      if (each.matches(matrix)) return each.type;
    }
    const bool is_k_mix = main_ == kQ4_K || main_ == kQ5_K || main_ == kQ6_K;
    return is_k_mix && !recipe_.pure ? type_in_k_mix(matrix) : main_;
  }

 private:
  WeightType type_in_k_mix(const std::string& matrix) const {
    const auto [layer, role] = parse_tensor_name(matrix);
    if (role == head_) return kQ6_K;
    if (steers(role)) return kQ8_0;
    const bool makes_values = role == "attn_v.weight" || role == "attn_qkv.weight";
    // Attention is a small part of such a model, and of the 70B models with their 80 layers.
    if (experts_ == 8) {
      if (makes_values || role == "attn_k.weight") return kQ8_0;
      if (role == "attn_output.weight" && main_ == kQ4_K) return kQ5_K;
    }
    if ((makes_values || role.starts_with("ffn_down")) && is_favoured(layer.value_or(0)))
      return kQ6_K;
    return makes_values && layers_ == 80 && main_ == kQ4_K ? kQ5_K : main_;
  }

  // The first and the last eighth of the layers, and every third between.
  bool is_favoured(uint64_t layer) const {
    const uint64_t first = layers_ / 8;
    return layer < first || layer >= 7 * layers_ / 8 || (layer - first) % 3 == 2;
  }

  WeightType main_;
  const Recipe& recipe_;
  uint32_t experts_;
  std::string_view head_;
  uint64_t layers_ = 0;  // with the MTP layer
};

}  // namespace

bool is_matrix(const TensorInfo& tensor) {
  const std::string_view role = parse_tensor_name(tensor.name).role;
  return tensor.shape[1] * tensor.shape[2] > 1 && role.ends_with(".weight") &&
         !role.ends_with("norm.weight") && !role.starts_with("ffn_gate_inp") &&
         !role.starts_with("ffn_gate_tid2eid") && !role.ends_with("_ape.weight") &&
         role.find("_conv1d") == std::string_view::npos && role != "position_embd.weight" &&
         role != "token_types.weight" && !role.starts_with("cls.");
}

bool steers(std::string_view role) {
  constexpr std::string_view kParts[] = {"indexer",  "_fn.",     "_inject.",   "ssm_f_",
                                         "ssm_g_",   "attn_q_a", "attn_q_b",   "attn_kv_a",
                                         "attn_k_b", "attn_v_b", "_compressor"};
  return std::ranges::any_of(
      kParts, [&](std::string_view part) { return role.find(part) != std::string_view::npos; });
}

const Mix& mix_of(WeightType type) {
  const Mix* mix = std::ranges::find(kMixes, type, &Mix::type);
  if (mix == std::end(kMixes)) fail("cannot convert to ", type_info(type).name);
  return *mix;
}

std::vector<TypeChoice> choose_types(std::span<const TensorInfo> tensors, uint32_t experts,
                                     const Mix& mix, const Recipe& recipe) {
  for (const TypeOverride& each : recipe.overrides) {
    const auto applies = [&](const TensorInfo& tensor) {
      return is_matrix(tensor) && each.matches(tensor.name);
    };
    if (std::ranges::none_of(tensors, applies)) {
      fail("'", each.pattern, "' matches no matrix; norms, biases, routers and convolutions ",
           "keep their type");
    }
  }
  const Chooser chooser(tensors, experts, mix, recipe);
  std::vector<TypeChoice> choices;
  for (const TensorInfo& tensor : tensors) {
    const WeightType wanted = is_matrix(tensor) ? chooser.type_of(tensor.name) : tensor.type;
    choices.push_back({wanted, fitting(wanted, tensor.shape[0])});
  }
  return choices;
}

}  // namespace shoal::hub
