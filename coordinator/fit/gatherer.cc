#include "coordinator/fit/gatherer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include "engine/sampling/scans.h"

namespace shoal::fit {
namespace {

// In lanes, which vectorises.
float sum_of_squares(std::span<const float> values) {
  std::array<float, 16> lanes{};
  for (; values.size() >= lanes.size(); values = values.subspan(lanes.size())) {
    for (size_t i = 0; i < lanes.size(); ++i) lanes[i] += values[i] * values[i];
  }
  return std::inner_product(values.begin(), values.end(), values.begin(),
                            std::reduce(lanes.begin(), lanes.end()));
}

void add_squares(std::span<const float> values, float factor, std::span<float> sums) {
  for (size_t i = 0; i < values.size(); ++i) sums[i] += factor * values[i] * values[i];
}

}  // namespace

void Gatherer::watch(std::span<const LoneLayer::Held> matrices) {
  std::set<uint32_t> tensors;
  for (const auto& [matrix, slices] : matrices) {
    // The parts of a fused tensor meet the same inputs, so one of them speaks for all.
    if (tensors.insert(slices.front().part).second) tensor_of_[matrix] = slices.front().part;
  }
}

Gathered Gatherer::finish() {
  Gathered gathered;
  for (auto& [place, sums] : sums_) {
    const hub::SourceTensor& tensor = model_.tensors()[place];
    if (!all_finite(sums.squares.values)) {
      fail(tensor.label, " met values that are not finite; the model is damaged");
    }
    gathered.importance.tensors[tensor.name] = {std::move(sums.squares),
                                                {sums.counts.begin(), sums.counts.end()},
                                                {sums.saliency.begin(), sums.saliency.end()}};
    gathered.profiles[place] = std::move(sums.profile);
  }
  tensor_of_.clear();
  sums_.clear();
  return gathered;
}

void Gatherer::saw_input(const Matrix& matrix, uint32_t part, std::span<const float> input) {
  const auto found = tensor_of_.find(&matrix);
  if (found != tensor_of_.end()) add(found->second, part, input);
}

void Gatherer::saw_result(const Matrix& down, uint32_t place, float weight,
                          std::span<const float> result) {
  if (down.shape.stacked == 1) return;
  std::vector<double>& saliency = sums_.at(tensor_of_.at(&down)).saliency;
  saliency.resize(down.shape.stacked);
  saliency[place] += weight * std::sqrt(sum_of_squares(result));
}

std::span<const uint32_t> Gatherer::overrule(std::span<const ExpertChoice> choices) {
  if (routes_are_held_) {
    invariant(routes_.size() == choices.size(), "routes are held for the same tokens");
    return routes_;
  }
  routes_.resize(choices.size());
  std::ranges::transform(choices, routes_.begin(), &ExpertChoice::expert);
  return {};
}

void Gatherer::add(uint32_t tensor, uint32_t part, std::span<const float> input) {
  Sums& sums = sums_[tensor];
  // The groups of a plain matrix share their sums, as the file's readers expect.
  const uint64_t matrices = model_.tensors()[tensor].shape[2];
  const uint64_t matrix = part % matrices;
  if (sums.counts.empty()) {
    const hub::FloatArray zeros{input.size(), std::vector<float>(matrices * input.size())};
    sums = {zeros, {zeros, {zeros, zeros}}, std::vector<double>(matrices)};
  }
  ++sums.counts[matrix];
  add_squares(input, 1, sums.squares.row(matrix));

  const float factor = 1 / sum_of_squares(input);
  if (!std::isnormal(factor)) return;
  add_squares(input, factor, sums.profile.squares.row(matrix));
  remainders_.resize(input.size());
  for (size_t kind = 0; kind < InputProfile::kBlockSizes.size(); ++kind) {
    rounding_remainders(input, InputProfile::kBlockSizes[kind], remainders_);
    add_squares(remainders_, factor, sums.profile.lost_to_rounding[kind].row(matrix));
  }
}

}  // namespace shoal::fit
