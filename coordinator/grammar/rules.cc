#include "coordinator/grammar/rules.h"

#include <algorithm>
#include <set>
#include <utility>

namespace shoal::grammar {

std::vector<RuleId> Rules::options(RuleId id) const {
  const auto* choice = std::get_if<ChoiceRule>(&rules_[id]);
  return choice != nullptr ? choice->options : std::vector{id};
}

size_t Rules::bytes() const {
  constexpr size_t kMapNode = 96;
  size_t bytes = rules_.size() * sizeof(Rule);
  for (const auto& [text, id] : literals_) bytes += kMapNode + text.size();
  std::set<const Language*> languages;
  for (const Rule& rule : rules_) {
    if (const auto* choice = std::get_if<ChoiceRule>(&rule)) bytes += held_bytes(choice->options);
    if (const auto* sequence = std::get_if<SequenceRule>(&rule))
      bytes += held_bytes(sequence->parts);
    if (const auto* array = std::get_if<ArrayRule>(&rule)) bytes += held_bytes(array->items);
    if (const auto* object = std::get_if<ObjectRule>(&rule)) bytes += held_bytes(object->members);
    if (const auto* text = std::get_if<TextRule>(&rule)) {
      bytes += text->bytes();
      languages.insert(text->language().get());
    }
  }
  for (const Language* language : languages) bytes += language->bytes();
  return bytes;
}

RuleId Rules::add(Rule rule) {
  budget_.spend(16);
  rules_.push_back(std::move(rule));
  return static_cast<RuleId>(rules_.size() - 1);
}

RuleId Rules::literal(const std::string& text) {
  const auto [found, is_new] = literals_.try_emplace(text);
  if (is_new) found->second = this->text(Language::of_words({text}, budget_));
  return found->second;
}

RuleId Rules::text(Language::Ptr language, Count length, bool quoted) {
  return add(TextRule(std::move(language), length, quoted, budget_));
}

RuleId Rules::choice(const std::vector<RuleId>& ids) {
  if (ids.size() == 1) return ids[0];
  ChoiceRule flat;
  for (const RuleId id : ids) {
    for (const RuleId option : options(id)) flat.options.push_back(option);
  }
  return add(std::move(flat));
}

void Rules::prune() {
  const size_t first = satisfiable_.size();
  satisfiable_.resize(rules_.size());
  for (bool changed = true; changed;) {
    changed = false;
    for (size_t id = rules_.size(); id-- > first;) {
      if (!satisfiable_[id] && has_text(rules_[id])) changed = satisfiable_[id] = true;
    }
  }
  for (size_t id = first; id < rules_.size(); ++id) {
    if (auto* choice = std::get_if<ChoiceRule>(&rules_[id])) {
      std::erase_if(choice->options, [&](RuleId option) { return !satisfiable(option); });
    } else if (auto* array = std::get_if<ArrayRule>(&rules_[id])) {
      array->count.most = most_items(*array);
    } else if (auto* object = std::get_if<ObjectRule>(&rules_[id])) {
      std::erase_if(object->members, [&](const ObjectRule::Member& member) {
        return !satisfiable(member.key) || !satisfiable(member.value);
      });
    }
  }
}

uint32_t Rules::most_items(const ArrayRule& array) const {
  for (uint32_t index = 0; index < array.items.size(); ++index) {
    if (!satisfiable(array.items[index])) return std::min(array.count.most, index);
  }
  return array.count.most;
}

// Going by the rules that are known to have one so far.
bool Rules::has_text(const Rule& rule) {
  const auto known = [&](RuleId id) {
    budget_.spend(1);
    return satisfiable(id);
  };
  budget_.spend(1);
  if (const auto* text = std::get_if<TextRule>(&rule)) return text->satisfiable();
  if (const auto* number = std::get_if<NumberRule>(&rule)) return number->satisfiable();
  if (const auto* choice = std::get_if<ChoiceRule>(&rule)) {
    return std::ranges::any_of(choice->options, known);
  }
  if (const auto* sequence = std::get_if<SequenceRule>(&rule)) {
    return std::ranges::all_of(sequence->parts, known);
  }
  if (const auto* array = std::get_if<ArrayRule>(&rule)) {
    budget_.spend(array->items.size());
    return array->count.least <= most_items(*array);
  }
  if (const auto* object = std::get_if<ObjectRule>(&rule)) {
    uint64_t least = 0;
    uint64_t most = 0;
    for (const ObjectRule::Member& member : object->members) {
      const bool possible = known(member.key) && known(member.value);
      if (member.required && !possible) return false;
      least += member.required ? 1 : 0;
      if (possible) most += member.declared ? 1 : Count::kUnbounded;
    }
    return std::max<uint64_t>(least, object->count.least) <=
           std::min<uint64_t>(most, object->count.most);
  }
  return true;
}

}  // namespace shoal::grammar
