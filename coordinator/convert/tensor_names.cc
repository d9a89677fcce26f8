#include "coordinator/convert/tensor_names.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/error.h"
#include "engine/base/join.h"

namespace shoal::hub {
namespace {

// A tensor's name is a path of modules. These hold the model, in transformers' own classes and in
// those of trainers, and come in any order and number.
constexpr std::string_view kHolders[] = {"model", "language_model", "base_model",
                                         "pretrained_model", "module"};
// These PyTorch puts around any module that it compiles, shards or recomputes.
constexpr std::string_view kWrappers[] = {"_orig_mod", "_fsdp_wrapped_module",
                                          "_checkpoint_wrapped_module"};
constexpr std::string_view kVisionModels[] = {"visual", "vision_tower"};
constexpr std::string_view kBesideTheModel[] = {"lm_head", "mtp"};

bool is_among(std::span<const std::string_view> modules, std::string_view module) {
  return std::ranges::count(modules, module) != 0;
}

// A model's embedding and layers lie side by side, so what all names share can only be holders.
// The names are in order, so that is what the first and the last share.
size_t shared_prefix_size(const StoredTensors& tensors) {
  if (tensors.empty()) return 0;
  const std::string& first = tensors.begin()->first;
  const std::string_view shared(first.begin(),
                                std::ranges::mismatch(first, tensors.rbegin()->first).in1);
  const size_t dot = shared.rfind('.');
  return dot == std::string_view::npos ? 0 : dot + 1;
}

// Nothing for a tensor that the language model does not need.
std::optional<std::string> plain_name(std::string_view name) {
  std::vector<std::string_view> path;
  for (size_t begin = 0, end = 0; end != name.size(); begin = end + 1) {
    end = std::min(name.find('.', begin), name.size());
    const std::string_view module = name.substr(begin, end - begin);
    if (is_among(kWrappers, module) || (path.empty() && is_among(kHolders, module))) continue;
    path.push_back(module);
  }
  if (path.empty()) return std::string(name);
  if (is_among(kVisionModels, path.front()) || path.back() == "inv_freq") return std::nullopt;
  return (is_among(kBesideTheModel, path.front()) ? "" : "model.") + join(path, {}, ".");
}

}  // namespace

StoredTensors language_tensors(const StoredTensors& all) {
  const size_t prefix_size = shared_prefix_size(all);
  StoredTensors kept;
  for (const auto& [stored_name, tensor] : all) {
    const auto name = plain_name(std::string_view(stored_name).substr(prefix_size));
    if (!name) continue;
    if (const auto [earlier, is_new] = kept.emplace(*name, tensor); !is_new) {
      fail(earlier->second.label, " and ", tensor.label, " both stand for ", *name);
    }
  }
  return kept;
}

}  // namespace shoal::hub
