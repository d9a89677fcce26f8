#include "coordinator/fit/search.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace shoal::fit {
namespace {

struct Rung {
  WeightType type;
  uint64_t bytes;
  double damage;
};

double gain_per_byte(const Rung& from, const Rung& to) {
  return (from.damage - to.damage) / static_cast<double>(to.bytes - from.bytes);
}

// The options' lower convex hull, from the smallest up: each step gains less by the byte than the
// one before, and none gains nothing.
std::vector<Rung> rungs_of(const Menu& menu, uint64_t values) {
  std::vector<Rung> all;
  for (const auto& [type, damage] : menu.options) {
    all.push_back(
        {type, round_up<uint64_t>(encoded_size(type, values), gguf::kDefaultAlignment), damage});
  }
  std::ranges::stable_sort(all, {},
                           [](const Rung& rung) { return std::pair(rung.bytes, rung.damage); });
  std::vector<Rung> hull;
  for (const Rung& rung : all) {
    if (!hull.empty() && rung.damage >= hull.back().damage) continue;
    while (hull.size() > 1 &&
           gain_per_byte(hull.back(), rung) >= gain_per_byte(hull[hull.size() - 2], hull.back())) {
      hull.pop_back();
    }
    hull.push_back(rung);
  }
  return hull;
}

}  // namespace

Ladder::Ladder(std::span<const Menu> menus, std::span<const uint64_t> values, uint64_t header_bytes)
    : lowest_{.file_bytes = header_bytes} {
  for (size_t tensor = 0; tensor < menus.size(); ++tensor) {
    const bool is_measured = menus[tensor].is_measured;
    const std::vector<Rung> rungs = rungs_of(menus[tensor], values[tensor]);
    lowest_.types.push_back(rungs.front().type);
    lowest_.file_bytes += rungs.front().bytes;
    lowest_.damage += rungs.front().damage;
    if (is_measured) lowest_.measured_damage += rungs.front().damage;
    for (size_t i = 1; i < rungs.size(); ++i) {
      const Rung& from = rungs[i - 1];
      const Rung& to = rungs[i];
      steps_.push_back({tensor, from.type, to.type, to.bytes - from.bytes, from.damage - to.damage,
                        is_measured});
    }
  }
  std::ranges::stable_sort(steps_, std::greater(), [](const Step& step) {
    return step.gain / static_cast<double>(step.bytes);
  });
}

std::optional<Choice> Ladder::highest(const Fits& fits) const {
  if (!fits(lowest_)) return std::nullopt;
  size_t fitting = 0;
  for (size_t too_many = steps_.size() + 1; fitting + 1 < too_many;) {
    const size_t middle = std::midpoint(fitting, too_many);
    (fits(after(middle)) ? fitting : too_many) = middle;
  }
  return after(fitting);
}

std::optional<Choice> Ladder::fullest(const Fits& fits) const {
  std::optional<Choice> choice = highest(fits);
  if (!choice) return choice;
  for (const Step& step : steps_) {
    if (choice->types[step.tensor] != step.from) continue;
    Choice higher = *choice;
    take(step, higher);
    if (fits(higher)) choice = std::move(higher);
  }
  return choice;
}

std::optional<Choice> Ladder::least_within(double most) const {
  Choice choice = lowest_;
  for (auto step = steps_.begin(); choice.measured_damage > most; ++step) {
    if (step == steps_.end()) return std::nullopt;
    take(*step, choice);
  }
  return choice;
}

void Ladder::take(const Step& step, Choice& choice) {
  choice.types[step.tensor] = step.to;
  choice.file_bytes += step.bytes;
  choice.damage -= step.gain;
  if (step.is_measured) choice.measured_damage -= step.gain;
}

Choice Ladder::after(size_t steps) const {
  Choice choice = lowest_;
  for (const Step& step : std::span(steps_).first(steps)) take(step, choice);
  return choice;
}

}  // namespace shoal::fit
