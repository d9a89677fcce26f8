#include "coordinator/grammar/schema.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "coordinator/grammar/formats.h"
#include "coordinator/grammar/pattern.h"

namespace shoal::grammar {
namespace {

constexpr int kMostSchemaDepth = 64;
constexpr size_t kLongestPlace = 200;  // bytes; each schema within a place keeps a copy

// A keyword that is neither here nor read below is an annotation.
constexpr auto kUnsupported = std::to_array<std::string_view>(
    {"$dynamicRef", "$recursiveRef", "contains", "dependencies", "dependentRequired",
     "dependentSchemas", "if", "unevaluatedItems", "unevaluatedProperties"});

constexpr auto kTypes = std::to_array<std::pair<std::string_view, uint8_t>>({
    {"null", kNull},
    {"boolean", kTrue | kFalse},
    {"integer", kInteger},
    {"number", kInteger | kFraction},
    {"string", kString},
    {"array", kArray},
    {"object", kObject},
});

const Json* find(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() ? &*found : nullptr;
}

const std::string& as_string(const Json& value) {
  if (!value.is_string()) cannot_enforce("a string belongs where it has ", value.type_name());
  return value.get_ref<const std::string&>();
}

const Json& as_array(const Json& value) {
  if (!value.is_array()) cannot_enforce("it is not an array");
  return value;
}

const Json::object_t& as_object(const Json& value) {
  if (!value.is_object()) cannot_enforce("it is not an object");
  return value.get_ref<const Json::object_t&>();
}

std::vector<std::string> as_strings(const Json& value) {
  std::vector<std::string> strings;
  for (const Json& each : as_array(value)) strings.push_back(as_string(each));
  return strings;
}

long double as_number(const Json& value) {
  if (!value.is_number()) cannot_enforce("it is not a number");
  return value.get<long double>();
}

// No reply is long enough to tell a greater count from this.
uint32_t as_count(const Json& value) {
  const long double count = as_number(value);
  if (count < 0 || std::floor(count) != count) cannot_enforce("it is not a count");
  return static_cast<uint32_t>(std::min<long double>(count, Count::kUnbounded));
}

uint8_t as_types(const Json& value) {
  uint8_t types = 0;
  for (const std::string& name :
       value.is_array() ? as_strings(value) : std::vector{as_string(value)}) {
    const auto found =
        std::ranges::find_if(kTypes, [&](const auto& type) { return type.first == name; });
    if (found == kTypes.end()) cannot_enforce("there is no type '", name, "'");
    types |= found->second;
  }
  return types;
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    auto byte = static_cast<uint8_t>(text[i]);
    if (byte == '%' && i + 2 < text.size()) {
      std::from_chars(&text[i + 1], &text[i + 1] + 2, byte, 16);
      i += 2;
    }
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

// Reads one schema at a time from a queue, so that no chain of references deepens the stack.
class Reader {
 public:
  Reader(const Json& document, bool strict, Budget& budget) : document_(document), budget_(budget) {
    graph_.strict = strict;
    add({});
  }

  SchemaGraph read(uint8_t types) && {
    SchemaId top = kAnyValue;
    graph_.attempt("schema", "#", [&] { top = id_of(document_, "#", 0); });
    graph_.root = add({.facts = Facts{.where = "#", .types = types}, .all_of = {top}});
    for (; !queue_.empty(); queue_.pop_front()) read_keywords(queue_.front());
    refuse_loops();
    return std::move(graph_);
  }

 private:
  struct Place {
    const Json* json;
    SchemaId id;
    std::string where;
    int depth;
  };

  SchemaId add(Schema schema) {
    budget_.spend(32);
    graph_.schemas.push_back(std::move(schema));
    return static_cast<SchemaId>(graph_.schemas.size() - 1);
  }

  void check_depth(int depth) const {
    if (depth > kMostSchemaDepth)
      fail("the schema is nested more than ", kMostSchemaDepth, " deep");
  }

  SchemaId id_of(const Json& json, std::string where, int depth) {
    check_depth(depth);
    if (json.is_boolean()) return json.get<bool>() ? kAnyValue : add({Facts{.types = 0}});
    if (!json.is_object()) cannot_enforce("a schema belongs where it has ", json.type_name());
    if (where.size() > kLongestPlace) where = where.substr(0, kLongestPlace) + "...";
    const auto [found, is_new] = ids_.try_emplace(&json);
    if (is_new) queue_.push_back({&json, found->second = add({}), std::move(where), depth});
    return found->second;
  }

  SchemaId child(const Json& json, const std::string& path) {
    return id_of(json, place_->where + "/" + path, place_->depth + 1);
  }

  std::vector<SchemaId> children(const Json& list, const std::string& keyword) {
    std::vector<SchemaId> ids;
    for (const Json& each : as_array(list)) {
      ids.push_back(child(each, keyword + "/" + std::to_string(ids.size())));
    }
    return ids;
  }

  void read_keywords(const Place& place) {
    place_ = &place;
    Facts facts{.where = place.where};
    bool has_facts = false;
    own_ = add({});
    parts_ = {own_};
    for (const auto& entry : as_object(*place.json)) {
      budget_.spend(4);
      const std::string& key = entry.first;
      const Json& value = entry.second;
      graph_.attempt(key, place.where, [&] {
        if (read_scalar_fact(key, value, facts) || read_array_fact(key, value, facts) ||
            read_object_fact(key, value, facts)) {
          has_facts = true;
        } else {
          read_combination(key, value);
        }
      });
    }
    if (const Json* patterns = find(*place.json, "patternProperties");
        patterns != nullptr && facts.pattern_properties.size() != patterns->size()) {
      facts.other_properties = kAnyValue;  // the keys of a relaxed pattern are among these now
    }
    if (has_facts) graph_.schemas[own_].facts = std::move(facts);
    graph_.schemas[place.id].all_of = std::move(parts_);
  }

  // Each of these three returns whether the keyword is one of its own.
  bool read_scalar_fact(const std::string& key, const Json& value, Facts& facts) {
    if (key == "type") {
      facts.types &= as_types(value);
    } else if (key == "not") {
      if (value != true && value != Json::object()) cannot_enforce("it is not supported");
      facts.types = 0;  // Zod's `never`
    } else if (key == "minimum" || key == "exclusiveMinimum") {
      facts.range.narrow(bound(key, "exclusiveMinimum", 1));
    } else if (key == "maximum" || key == "exclusiveMaximum") {
      facts.range.narrow(bound(key, "exclusiveMaximum", -1).negated());
    } else if (key == "multipleOf") {
      const long double factor = as_number(value);
      if (factor < 1 || factor > UINT32_MAX || std::floor(factor) != factor) {
        cannot_enforce("it is not a whole number from 1 to ", UINT32_MAX);
      }
      facts.multiple_of = static_cast<uint64_t>(factor);
    } else if (key == "minLength") {
      facts.length.least = as_count(value);
    } else if (key == "maxLength") {
      facts.length.most = as_count(value);
    } else if (key == "pattern") {
      facts.languages.push_back(language_of(as_string(value)));
    } else if (key == "format") {
      const std::optional<std::string> pattern = pattern_of_format(as_string(value));
      if (pattern) facts.languages.push_back(language_of(*pattern));
    } else {
      return false;
    }
    return true;
  }

  bool read_array_fact(const std::string& key, const Json& value, Facts& facts) {
    if (key == "prefixItems" || (key == "items" && value.is_array())) {
      facts.first_items = children(value, key);
    } else if (key == "items") {
      facts.later_items = child(value, key);
    } else if (key == "additionalItems") {
      const Json* items = find(*place_->json, "items");
      if (items != nullptr && items->is_array()) facts.later_items = child(value, key);
    } else if (key == "minItems") {
      facts.items.least = as_count(value);
    } else if (key == "maxItems") {
      facts.items.most = as_count(value);
    } else if (key == "uniqueItems") {
      if (value != false) cannot_enforce("it is not supported");
    } else {
      return false;
    }
    return true;
  }

  bool read_object_fact(const std::string& key, const Json& value, Facts& facts) {
    if (key == "properties") {
      for (const auto& entry : as_object(value)) {
        SchemaId& id = facts.properties[entry.first];
        graph_.attempt(key, facts.where,
                       [&] { id = child(entry.second, key + "/" + entry.first); });
      }
    } else if (key == "patternProperties") {
      for (const auto& [pattern, schema] : as_object(value)) {
        facts.pattern_properties.push_back(
            {language_of(pattern),
             compile_pattern(pattern, budget_, Reading::kWide)->complement(budget_),
             child(schema, key + "/" + pattern)});
      }
    } else if (key == "additionalProperties") {
      facts.other_properties = child(value, key);
    } else if (key == "propertyNames") {
      facts.names = child(value, key);
    } else if (key == "required") {
      for (std::string& name : as_strings(value)) facts.required.insert(std::move(name));
    } else if (key == "discriminator") {
      // Pydantic cannot parse a union without its tag, even one that has a default.
      if (const Json* tag = find(value, "propertyName")) facts.required.insert(as_string(*tag));
    } else if (key == "propertyOrdering") {
      facts.order = as_strings(value);
    } else if (key == "minProperties") {
      facts.keys.least = as_count(value);
    } else if (key == "maxProperties") {
      facts.keys.most = as_count(value);
    } else {
      return false;
    }
    return true;
  }

  void read_combination(const std::string& key, const Json& value) {
    if (key == "$ref") {
      parts_.push_back(id_of(resolve(as_string(value)), as_string(value), 0));
    } else if (key == "allOf") {
      for (const SchemaId id : children(value, key)) parts_.push_back(id);
    } else if (key == "anyOf" || key == "oneOf") {
      const std::vector<SchemaId> branches = children(value, key);
      if (branches.empty()) cannot_enforce("it is empty");
      parts_.push_back(add({.any_of = branches}));
      if (key == "oneOf") graph_.exclusions.push_back({place_->where, own_, branches});
    } else if (key == "const") {
      parts_.push_back(constant(value, place_->depth));
    } else if (key == "enum") {
      parts_.push_back(enumeration(as_array(value)));
    } else if (std::ranges::count(kUnsupported, key) != 0) {
      cannot_enforce("it is not supported");
    }
  }

  // The numbers from `sign` times the keyword's value upwards. In draft 4 the exclusive keyword is
  // a flag on the other.
  NumberRange bound(const std::string& key, const char* exclusive_key, int sign) const {
    const Json& value = place_->json->at(key);
    if (key == exclusive_key && value.is_boolean()) return {};
    const Json* flag = find(*place_->json, exclusive_key);
    return NumberRange::from(sign * as_number(value),
                             key == exclusive_key || (flag != nullptr && *flag == true));
  }

  Language::Ptr language_of(const std::string& pattern) {
    Language::Ptr& language = patterns_[pattern];
    if (!language) language = compile_pattern(pattern, budget_);
    return language;
  }

  const Json& resolve(const std::string& reference) {
    if (!reference.starts_with('#')) cannot_enforce("'", reference, "' is outside this schema");
    budget_.spend(reference.size());
    try {
      return document_.at(Json::json_pointer(percent_decoded(reference.substr(1))));
    } catch (const Json::exception&) {
      cannot_enforce("there is nothing at '", reference, "'");
    }
  }

  SchemaId one_of_words(std::vector<std::string> words) {
    return add({Facts{.where = place_->where,
                      .types = kString,
                      .languages = {Language::of_words(std::move(words), budget_)}}});
  }

  SchemaId enumeration(const Json& values) {
    Schema choice;
    std::vector<std::string> words;
    for (const Json& value : values) {
      if (value.is_string()) {
        words.push_back(as_string(value));
      } else {
        choice.any_of.push_back(constant(value, place_->depth));
      }
    }
    choice.any_of.push_back(one_of_words(std::move(words)));
    return add(std::move(choice));
  }

  // The schema that only `value` fits.
  SchemaId constant(const Json& value, int depth) {
    check_depth(depth);
    if (value.is_string()) return one_of_words({as_string(value)});
    Facts facts{.where = place_->where, .types = kNull};
    const auto size = static_cast<uint32_t>(value.size());
    if (value.is_boolean()) {
      facts.types = value.get<bool>() ? kTrue : kFalse;
    } else if (value.is_number()) {
      facts.types = kInteger;
      if (value.is_number_float()) facts.types |= kFraction;
      facts.range = NumberRange::from(as_number(value), false);
      facts.range.narrow(NumberRange::from(-as_number(value), false).negated());
    } else if (value.is_array()) {
      facts.types = kArray;
      facts.items = {size, size};
      for (const Json& item : value) facts.first_items.push_back(constant(item, depth + 1));
    } else if (value.is_object()) {
      facts.types = kObject;
      facts.keys = {size, size};
      for (const auto& [key, member] : as_object(value)) {
        facts.properties[key] = constant(member, depth + 1);
        facts.required.insert(key);
      }
    }
    return add({std::move(facts)});
  }

  // Takes away schemas that nothing combines any more. Only a loop can be left.
  void refuse_loops() const {
    const auto for_each_part = [&](size_t id, const auto& visit) {
      for (const SchemaId part : graph_.schemas[id].all_of) visit(part);
      for (const SchemaId part : graph_.schemas[id].any_of) visit(part);
    };
    std::vector<uint32_t> uses(graph_.schemas.size());
    for (size_t id = 0; id < uses.size(); ++id)
      for_each_part(id, [&](SchemaId part) { ++uses[part]; });
    std::vector<size_t> unused;
    for (size_t id = 0; id < uses.size(); ++id) {
      if (uses[id] == 0) unused.push_back(id);
    }
    for (size_t next = 0; next < unused.size(); ++next) {
      for_each_part(unused[next], [&](SchemaId part) {
        if (--uses[part] == 0) unused.push_back(part);
      });
    }
    if (unused.size() < uses.size())
      fail("a '$ref' leads back to itself with no array or object between");
  }

  const Json& document_;
  Budget& budget_;
  SchemaGraph graph_;
  std::map<const Json*, SchemaId> ids_;
  std::map<std::string, Language::Ptr> patterns_;
  std::deque<Place> queue_;
  // Of the schema that is being read.
  const Place* place_ = nullptr;
  SchemaId own_ = kAnyValue;  // holds its facts
  std::vector<SchemaId> parts_;
};

}  // namespace

SchemaGraph read_schema(const Json& document, uint8_t types, bool strict, Budget& budget) {
  return Reader(document, strict, budget).read(types);
}

}  // namespace shoal::grammar
