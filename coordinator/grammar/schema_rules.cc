// A value often has several schemas to fit: those of an `allOf`, or a `$ref` and the keywords
// beside it. So each rule is made for a set of schemas. There are only so many sets, which ends
// recursion.
#include "coordinator/grammar/schema_rules.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace shoal::grammar {
namespace {

using SchemaSet = std::set<SchemaId>;

// One way through the `anyOf`s of a set of schemas.
struct Case {
  uint8_t types = kAnyType;
  std::vector<const Facts*> facts;
};

class SchemaRuleBuilder {
 public:
  SchemaRuleBuilder(const SchemaGraph& graph, Rules& rules)
      : graph_(graph), rules_(rules), budget_(rules.budget()) {}

  RuleId build() {
    const RuleId root = rule_of({graph_.root});
    std::vector<std::pair<const Exclusion*, RuleId>> overlaps;
    if (graph_.strict) {
      for (const Exclusion& each : graph_.exclusions) overlaps.emplace_back(&each, overlap(each));
    }
    for (; !queue_.empty(); queue_.pop_front()) {
      const auto& [schemas, id] = *queue_.front();
      rules_.replace(id, options_of(schemas));
    }
    rules_.prune();
    for (const auto& [exclusion, id] : overlaps) {
      if (!rules_.satisfiable(id)) continue;
      graph_.attempt("oneOf", exclusion->where,
                     [] { cannot_enforce("a value may fit two of its branches; use 'anyOf'"); });
    }
    if (!rules_.satisfiable(root)) fail("no value fits the schema");
    return root;
  }

 private:
  // Keys that no schema names, and that the same schemas apply to.
  struct KeyClass {
    Language::Ptr keys;
    SchemaSet value;
    bool matched = false;  // by a pattern of the schema at hand
  };

  RuleId rule_of(SchemaSet schemas) {
    budget_.spend(schemas.size() + 1);
    schemas.erase(kAnyValue);
    const auto [found, is_new] = ids_.try_emplace(std::move(schemas));
    if (is_new) {
      found->second = rules_.add(ChoiceRule{});
      queue_.push_back(&*found);
    }
    return found->second;
  }

  // Satisfiable if a value fits two branches. It is never matched.
  RuleId overlap(const Exclusion& exclusion) {
    std::vector<RuleId> pairs;
    for (size_t i = 0; i < exclusion.branches.size(); ++i) {
      for (size_t j = 0; j < i; ++j) {
        pairs.push_back(rules_.sequence(
            {rule_of({exclusion.context, exclusion.branches[i], exclusion.branches[j]})}));
      }
    }
    return rules_.choice(pairs);
  }

  std::vector<Case> cases_of(const SchemaSet& schemas) {
    struct Partial {
      std::vector<SchemaId> pending;
      SchemaSet taken;
      Case found;
    };
    std::vector<Case> cases;
    std::vector<Partial> partials = {{.pending = {schemas.begin(), schemas.end()}}};
    while (!partials.empty()) {
      Partial partial = std::move(partials.back());
      partials.pop_back();
      while (!partial.pending.empty() && partial.found.types != 0) {
        const SchemaId id = partial.pending.back();
        partial.pending.pop_back();
        if (!partial.taken.insert(id).second) continue;
        const Schema& schema = graph_.schemas[id];
        budget_.spend(schema.all_of.size() + 1);
        if (schema.facts) {
          partial.found.types &= schema.facts->types;
          partial.found.facts.push_back(&*schema.facts);
        }
        partial.pending.insert(partial.pending.end(), schema.all_of.begin(), schema.all_of.end());
        if (schema.any_of.empty()) continue;
        for (size_t i = 1; i < schema.any_of.size(); ++i) {
          budget_.spend(partial.taken.size() + partial.pending.size() + 4);
          partials.emplace_back(partial).pending.push_back(schema.any_of[i]);
        }
        partial.pending.push_back(schema.any_of[0]);
      }
      if (partial.found.types != 0) cases.push_back(std::move(partial.found));
    }
    return cases;
  }

  ChoiceRule options_of(const SchemaSet& schemas) {
    std::set<RuleId> options;
    for (const Case& each : cases_of(schemas)) {
      // Every `$ref` to a definition comes to the same case.
      const auto [found, is_new] = by_case_.try_emplace(each.facts);
      if (is_new) found->second = rules_of(each);
      options.insert(found->second.begin(), found->second.end());
    }
    return {{options.begin(), options.end()}};
  }

  std::vector<RuleId> rules_of(const Case& one) {
    std::vector<RuleId> ids;
    const auto may_be = [&](int types) { return (one.types & types) != 0; };
    if (may_be(kNull)) ids.push_back(rules_.literal("null"));
    if (may_be(kTrue)) ids.push_back(rules_.literal("true"));
    if (may_be(kFalse)) ids.push_back(rules_.literal("false"));
    if (may_be(kInteger | kFraction)) ids.push_back(number(one));
    if (may_be(kString)) ids.push_back(string(one, nullptr));
    if (may_be(kArray)) ids.push_back(array(one));
    if (may_be(kObject)) ids.push_back(object(one));
    return ids;
  }

  RuleId number(const Case& one) {
    NumberRange range;
    bool whole = (one.types & kFraction) == 0;
    uint64_t factor = 1;
    for (const Facts* facts : one.facts) {
      range.narrow(facts->range);
      if (!facts->multiple_of) continue;
      whole = true;
      graph_.attempt("multipleOf", facts->where, [&] {
        const uint64_t common = std::lcm(factor, *facts->multiple_of);
        if (common > UINT32_MAX) cannot_enforce("with the others it exceeds ", UINT32_MAX);
        factor = common;
      });
    }
    return rules_.add(whole ? NumberRule::integers(range, factor) : NumberRule::reals(range));
  }

  // Of those in `language`, unless that is null.
  RuleId string(const Case& one, Language::Ptr language) {
    Count length;
    std::string_view longest_at;
    for (const Facts* facts : one.facts) {
      if (facts->length.least > length.least) longest_at = facts->where;
      length.narrow(facts->length);
      for (const Language::Ptr& other : facts->languages) {
        graph_.attempt("pattern", facts->where, [&] {
          language = language ? language->intersection(*other, budget_) : other;
        });
      }
    }
    if (!language) language = Language::anything();
    RuleId id = 0;
    if (graph_.attempt("minLength", longest_at,
                       [&] { id = rules_.text(language, length, true); })) {
      return id;
    }
    return rules_.text(language, {.most = length.most}, true);
  }

  RuleId array(const Case& one) {
    ArrayRule rule;
    size_t distinct = 0;
    for (const Facts* facts : one.facts) {
      rule.count.narrow(facts->items);
      distinct = std::max(distinct, facts->first_items.size());
    }
    for (size_t index = 0; index <= distinct; ++index) {
      SchemaSet item;
      for (const Facts* facts : one.facts) {
        item.insert(index < facts->first_items.size() ? facts->first_items[index]
                                                      : facts->later_items);
      }
      rule.items.push_back(rule_of(std::move(item)));
    }
    return rules_.add(std::move(rule));
  }

  RuleId object(const Case& one) {
    ObjectRule rule;
    std::set<std::string> declared;
    std::set<std::string> required;
    SchemaSet names;
    const Facts* ordering = nullptr;
    std::string_view most_keys_at;
    for (const Facts* facts : one.facts) {
      budget_.spend(facts->properties.size() + facts->required.size() + facts->order.size());
      if (facts->keys.least > rule.count.least) most_keys_at = facts->where;
      rule.count.narrow(facts->keys);
      for (const auto& [name, schema] : facts->properties) declared.insert(name);
      declared.insert(facts->required.begin(), facts->required.end());
      required.insert(facts->required.begin(), facts->required.end());
      names.insert(facts->names);
      if (!facts->order.empty()) ordering = facts;
    }
    const std::vector<Case> name_cases = cases_of(names);
    const std::vector<KeyClass> others = key_classes(one, {declared.begin(), declared.end()});

    const auto declare = [&](const std::string& name, bool ordered) {
      rule.members.push_back({.key = key(name_cases, Language::of_words({name}, budget_)),
                              .value = rule_of(schemas_of_property(one, name)),
                              .required = required.contains(name),
                              .ordered = ordered});
    };
    if (ordering != nullptr) {
      graph_.attempt("propertyOrdering", ordering->where, [&] {
        // A key that is passed over might be needed to make up the number.
        if (rule.count.least > required.size()) cannot_enforce("it conflicts with 'minProperties'");
        for (const std::string& name : ordering->order) {
          if (declared.erase(name) != 0) declare(name, true);
        }
      });
    }
    for (const std::string& name : declared) declare(name, false);
    for (const KeyClass& other : others) {
      rule.members.push_back(
          {.key = key(name_cases, other.keys), .value = rule_of(other.value), .declared = false});
    }
    if (!others.empty() && rule.count.least > required.size() + 1) {
      graph_.attempt("minProperties", most_keys_at,
                     [] { cannot_enforce("keys that are not declared might repeat"); });
    }
    return rules_.add(std::move(rule));
  }

  RuleId key(const std::vector<Case>& name_cases, const Language::Ptr& language) {
    std::vector<RuleId> forms;
    for (const Case& each : name_cases) {
      if ((each.types & kString) != 0) forms.push_back(string(each, language));
    }
    return rules_.choice(forms);
  }

  SchemaSet schemas_of_property(const Case& one, const std::string& name) {
    SchemaSet schemas;
    for (const Facts* facts : one.facts) {
      budget_.spend(1 + facts->pattern_properties.size() * name.size());
      const auto named = facts->properties.find(name);
      bool covered = named != facts->properties.end();
      if (covered) schemas.insert(named->second);
      for (const Facts::PatternProperty& pattern : facts->pattern_properties) {
        if (!pattern.others->contains(name)) schemas.insert(pattern.value);
        covered = covered || pattern.matching->contains(name);
      }
      if (!covered) schemas.insert(facts->other_properties);
    }
    return schemas;
  }

  bool is_nothing(SchemaId id) const {
    const std::optional<Facts>& facts = graph_.schemas[id].facts;
    return facts && facts->types == 0;
  }

  std::vector<KeyClass> key_classes(const Case& one, std::vector<std::string> declared) {
    const auto closed = [&](const Facts* facts) {
      return is_nothing(facts->other_properties) && facts->pattern_properties.empty();
    };
    if (std::ranges::any_of(one.facts, closed)) return {};
    std::vector<KeyClass> classes = {
        {Language::of_words(std::move(declared), budget_)->complement(budget_)}};
    for (const Facts* facts : one.facts) {
      const bool told_apart = graph_.attempt("patternProperties", facts->where, [&] {
        for (const Facts::PatternProperty& each : facts->pattern_properties) {
          classes = split(classes, each);
        }
      });
      for (KeyClass& each : classes) {
        if (!std::exchange(each.matched, false) && told_apart)
          each.value.insert(facts->other_properties);
      }
    }
    return classes;
  }

  std::vector<KeyClass> split(const std::vector<KeyClass>& classes,
                              const Facts::PatternProperty& pattern) {
    std::vector<KeyClass> parts;
    for (const KeyClass& each : classes) {
      parts.push_back(
          {each.keys->intersection(*pattern.others, budget_), each.value, each.matched});
      parts.push_back({each.keys->intersection(*pattern.matching, budget_), each.value, true});
      parts.back().value.insert(pattern.value);
    }
    std::erase_if(parts, [](const KeyClass& each) { return each.keys->empty(); });
    return parts;
  }

  const SchemaGraph& graph_;
  Rules& rules_;
  Budget& budget_;
  std::map<SchemaSet, RuleId> ids_;
  std::deque<const std::pair<const SchemaSet, RuleId>*> queue_;  // those that are still empty
  std::map<std::vector<const Facts*>, std::vector<RuleId>> by_case_;
};

}  // namespace

RuleId add_schema_rules(const SchemaGraph& graph, Rules& rules) {
  return SchemaRuleBuilder(graph, rules).build();
}

}  // namespace shoal::grammar
