#include "coordinator/fit/pruning.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <numeric>
#include <optional>
#include <utility>

#include "engine/gguf/tensor_name.h"

namespace shoal::fit {
namespace {

using hub::SourceTensor;
using Experts = std::vector<uint32_t>;

constexpr double kUnreached = std::numeric_limits<double>::infinity();

std::vector<double> scores_of(uint32_t layer, uint32_t experts,
                              const hub::ImportanceMatrix& importance) {
  std::vector<double> scores(experts, kUnreached);
  const auto found = importance.tensors.find(concat("blk.", layer, ".ffn_down_exps.weight"));
  if (found == importance.tensors.end() || found->second.saliency.size() != experts) return scores;
  for (uint32_t expert = 0; expert < experts; ++expert) {
    const double count = found->second.counts[expert];
    if (count != 0) scores[expert] = found->second.saliency[expert] / count;
  }
  return scores;
}

Experts best_of(std::span<const double> scores, uint32_t count) {
  Experts experts(scores.size());
  std::iota(experts.begin(), experts.end(), 0);
  std::ranges::stable_sort(experts, std::greater(),
                           [&](uint32_t expert) { return scores[expert]; });
  experts.resize(count);
  std::ranges::sort(experts);
  return experts;
}

// The dimension that has an entry for each expert.
std::optional<size_t> expert_axis(std::string_view role) {
  if (role.ends_with("_exps.weight")) return 2;
  if (role.ends_with("_exps.bias") || role == "ffn_gate_inp.weight") return 1;
  if (role == "ffn_gate_inp.bias" || role.starts_with("exp_probs_b")) return 0;
  return std::nullopt;
}

// For a tensor in which each expert has whole rows.
void keep_rows_of(const Experts& kept, size_t axis, SourceTensor& tensor) {
  const uint64_t rows_each = axis == 2 ? tensor.shape[1] : 1;
  const auto renumber = [&](auto& function) {
    if (!function) return;
    function = [whole = std::move(function), kept, rows_each](uint64_t row, auto... rest) {
      return whole(kept[row / rows_each] * rows_each + row % rows_each, rest...);
    };
  };
  renumber(tensor.read), renumber(tensor.read_encoded), renumber(tensor.importance);
  tensor.shape.at(axis) = kept.size();
}

// For a vector with a value for each expert.
void keep_values_of(const Experts& kept, SourceTensor& tensor) {
  tensor.read = [whole = std::move(tensor.read), kept, all = tensor.shape[0]](
                    uint64_t row, std::span<float> values) {
    std::vector<float> every(all);
    whole(row, every);
    std::ranges::transform(kept, values.begin(), [&](uint32_t expert) { return every[expert]; });
  };
  tensor.read_encoded = [read = tensor.read](uint64_t row, std::span<std::byte> encoded) {
    std::vector<float> values(encoded.size() / sizeof(float));
    read(row, values);
    std::memcpy(encoded.data(), values.data(), encoded.size());
  };
  tensor.type = WeightType::kF32;
  tensor.shape[0] = kept.size();
}

// For a table that names each token's experts. An expert of such a layer has seen only its own
// tokens, so any stands in for a dropped one as well as another. The stand-ins are spread evenly,
// and are ones that the token does not have yet, since some programs cannot run an expert twice.
void renumber_table(const Experts& kept, SourceTensor& table) {
  table.read_encoded = [whole = std::move(table.read_encoded), kept](uint64_t token,
                                                                     std::span<std::byte> encoded) {
    constexpr uint32_t kDropped = UINT32_MAX;
    Experts experts(encoded.size() / sizeof(uint32_t));
    whole(token, std::as_writable_bytes(std::span(experts)));
    for (uint32_t& expert : experts) {
      const auto place = std::ranges::lower_bound(kept, expert);
      expert = place != kept.end() && *place == expert ? place - kept.begin() : kDropped;
    }
    for (uint32_t& expert : experts) {
      for (uint64_t next = token; expert == kDropped; ++next) {
        const auto other = static_cast<uint32_t>(next % kept.size());
        if (std::ranges::count(experts, other) == 0) expert = other;
      }
    }
    std::memcpy(encoded.data(), experts.data(), encoded.size());
  };
}

}  // namespace

Coverage coverage_of(const ModelConfig& config, const hub::ImportanceMatrix& importance) {
  const auto [experts, used] = config.moe;
  Coverage coverage;
  const auto is_routed = [](const Block& block) { return block.needs().experts != 0; };
  for (uint32_t layer = 0; layer <= config.layers(); ++layer) {
    const auto& blocks = layer < config.layers() ? config.trunk[layer] : config.mtp_layer;
    if (std::ranges::none_of(blocks, is_routed)) continue;
    const auto unreached = static_cast<uint32_t>(
        std::ranges::count(scores_of(layer, experts, importance), kUnreached));
    coverage.unreached += unreached;
    coverage.least_kept = std::max(coverage.least_kept, std::min(unreached + used, experts));
  }
  return coverage;
}

Model prune(const Model& model, uint32_t kept, const hub::ImportanceMatrix& importance) {
  const uint32_t all = model.experts();
  if (kept == all) return model;
  std::vector<SourceTensor> tensors(model.tensors().begin(), model.tensors().end());
  for (SourceTensor& tensor : tensors) {
    const auto [layer, role] = gguf::parse_tensor_name(tensor.name);
    const std::optional<size_t> axis = expert_axis(role);
    if (!layer || (!axis && role != "ffn_gate_tid2eid.weight")) continue;
    const Experts best = best_of(scores_of(*layer, all, importance), kept);
    // The trunk's shapes have been checked, but not those of a head that Shoal cannot run.
    const bool is_sound = axis ? tensor.shape.at(*axis) == all
                               : tensor.type == WeightType::kI32 && tensor.shape[0] <= kept;
    if (!is_sound) fail(tensor.label, " has a shape that cannot be pruned");
    if (!axis) {
      renumber_table(best, tensor);
    } else if (*axis == 0) {
      keep_values_of(best, tensor);
    } else {
      keep_rows_of(best, *axis, tensor);
    }
  }
  return model.with_experts(kept, std::move(tensors));
}

}  // namespace shoal::fit
