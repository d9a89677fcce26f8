#include "coordinator/fit/damage.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "engine/base/statistics.h"
#include "engine/gguf/tensor_name.h"

namespace shoal::fit {
namespace {

// Under this, a trial's tensor took no part: it may act only on longer texts.
constexpr double kLeastSeenDivergence = 1e-7;

// What an error costs in each role, against the same share of error in a network's first matrices.
// These are about what trials find in SmolLM2 and Granite.
double usual_sensitivity(const hub::SourceTensor& tensor, bool is_head) {
  const std::string_view role = gguf::parse_tensor_name(tensor.name).role;
  if (is_head || role == "nextn.shared_head_head.weight") return 32;
  if (role == "attn_q.weight" || role == "attn_k.weight") return 0.5;
  return 1;
}

// The divergence for each share of error in the tensor's results.
std::optional<double> measured_sensitivity(const Study* study, const std::string& tensor,
                                           const TypeErrors& errors) {
  if (study == nullptr) return std::nullopt;
  const auto found = study->when_coarse.find(tensor);
  if (found == study->when_coarse.end() || found->second < kLeastSeenDivergence ||
      !(errors.back() > 0)) {
    return std::nullopt;
  }
  return found->second / errors.back();
}

}  // namespace

std::vector<Menu> menus_of(const Model& weighed, const Study* study, unsigned threads) {
  const std::span<const hub::SourceTensor> tensors = weighed.tensors();
  const uint32_t head = weighed.layout().head().part;
  std::vector<TypeErrors> errors;
  std::vector<double> against_usual;
  double one_by_one = 0;
  for (const hub::SourceTensor& tensor : tensors) {
    const bool is_known = study != nullptr && study->errors.contains(tensor.name);
    errors.push_back(is_known ? study->errors.at(tensor.name)
                              : errors_of(tensor, nullptr, threads));
    if (const auto measured = measured_sensitivity(study, tensor.name, errors.back())) {
      against_usual.push_back(*measured / usual_sensitivity(tensor, &tensor == &tensors[head]));
      one_by_one += study->when_coarse.at(tensor.name);
    }
  }
  // Single trials miss what a changed route costs, and how errors compound.
  const double together = one_by_one > 0 ? study->when_all_coarse / one_by_one : 1;
  const double typical = against_usual.empty() ? 1 : percentile(against_usual, 50);

  std::vector<Menu> menus;
  for (size_t place = 0; place < tensors.size(); ++place) {
    const auto measured = measured_sensitivity(study, tensors[place].name, errors[place]);
    const double sensitivity =
        measured.value_or(typical * usual_sensitivity(tensors[place], place == head));
    Menu& menu = menus.emplace_back(Menu{.is_measured = measured.has_value()});
    for (size_t index = 0; const WeightType type : types_for(tensors[place])) {
      menu.options.push_back({type, together * sensitivity * errors[place].at(index++)});
    }
  }
  return menus;
}

double pruning_damage(const std::map<uint32_t, double>& when_pruned, uint32_t kept, uint32_t all) {
  if (kept == all || when_pruned.empty()) return 0;
  // Along a line between the nearest counts. Noise must not make fewer experts look better.
  std::pair<double, double> more{all, 0};
  std::pair<double, double> fewer = more;
  for (auto tried = when_pruned.rbegin(); tried != when_pruned.rend() && kept < fewer.first;
       ++tried) {
    more = fewer;
    fewer = {tried->first, std::max(tried->second, more.second)};
  }
  // Past the last, it is taken to grow with the square of the dropped experts for each one kept.
  const auto odds = [&](double count) { return (all - count) / count; };
  if (kept < fewer.first) return fewer.second * std::pow(odds(kept) / odds(fewer.first), 2);
  return std::lerp(more.second, fewer.second, (more.first - kept) / (more.first - fewer.first));
}

}  // namespace shoal::fit
