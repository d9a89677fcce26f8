#include "coordinator/fit/chooser.h"

#include <algorithm>
#include <utility>

#include "coordinator/fit/pruning.h"
#include "engine/gguf/tensor_name.h"

namespace shoal::fit {

bool Budget::holds(const Model& model, const Choice& choice) const {
  return choice.file_bytes <= file_bytes &&
         (!is_served || is_served(model.layout_with(choice.types)));
}

std::optional<Chosen> Chooser::best_within(const Budget& budget) const {
  const auto fits = [&](const Model& model) {
    return [&](const Choice& choice) { return budget.holds(model, choice); };
  };
  std::optional<Model> best;
  std::optional<Ladder> best_ladder;
  double least_damage = 0;
  for (const uint32_t count : counts_) {
    // Fewer experts only do more damage.
    if (best && damage_of_keeping(count) >= least_damage) break;
    const Model pruned = prune(weighed_, count, importance_);
    // A tensor split cuts those matrices between blocks. An expert's rows may have so few long ones
    // that some partner is left half empty.
    for (const bool short_blocks : {false, true}) {
      if (short_blocks && !budget.is_split_by_tensors) break;
      Ladder ladder = ladder_of(pruned, short_blocks);
      const std::optional<Choice> choice = ladder.highest(fits(pruned));
      if (!choice || (best && choice->damage + damage_of_keeping(count) >= least_damage)) continue;
      least_damage = choice->damage + damage_of_keeping(count);
      best = pruned;
      best_ladder = std::move(ladder);
    }
  }
  if (!best) return std::nullopt;
  Choice choice = best_ladder->fullest(fits(*best)).value();
  choice.damage += damage_of_keeping(best->experts());
  choice.measured_damage += damage_of_keeping(best->experts());
  return Chosen{std::move(*best), std::move(choice)};
}

Chosen Chooser::smallest() const {
  Model pruned = prune(weighed_, counts_.back(), importance_);
  Choice choice = ladder_of(pruned).lowest();
  return {std::move(pruned), std::move(choice)};
}

std::optional<uint64_t> Chooser::least_bytes_within(double most) const {
  std::optional<uint64_t> least;
  for (const uint32_t count : counts_) {
    const Ladder ladder = ladder_of(prune(weighed_, count, importance_));
    if (const std::optional<Choice> choice = ladder.least_within(most - damage_of_keeping(count))) {
      least = std::min(least.value_or(UINT64_MAX), choice->file_bytes);
    }
  }
  return least;
}

// The experts that are left do the work of all, so a tensor's damage stays as it was.
Ladder Chooser::ladder_of(const Model& pruned, bool short_blocks) const {
  std::vector<uint64_t> values;
  std::vector<Menu> menus(menus_.begin(), menus_.end());
  for (const hub::SourceTensor& tensor : pruned.tensors()) {
    // Pruning may widen a vector that has no other choice.
    std::vector<Option>& options = menus[values.size()].options;
    if (tensor.type != weighed_.tensors()[values.size()].type) options = {{tensor.type}};
    const auto is_long = [](const Option& each) { return type_info(each.type).block_values > 32; };
    if (short_blocks && gguf::parse_tensor_name(tensor.name).role.starts_with("ffn_down") &&
        !std::ranges::all_of(options, is_long)) {
      std::erase_if(options, is_long);
    }
    values.push_back(tensor.values());
  }
  return {menus, values, pruned.writer(pruned.types()).header().size()};
}

double Chooser::damage_of_keeping(uint32_t count) const {
  return pruning_damage(when_pruned_, count, weighed_.experts());
}

}  // namespace shoal::fit
