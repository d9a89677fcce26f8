#include <algorithm>
#include <unordered_map>

#include "coordinator/text/jinja/builtins.h"
#include "coordinator/text/jinja/operators.h"
#include "coordinator/text/jinja/printing.h"
#include "coordinator/text/jinja/strings.h"

namespace shoal::jinja {
namespace {

using Methods = std::unordered_map<std::string_view, Builtin>;

// A negative limit is no limit.
size_t take_limit(Arguments& arguments, std::string_view name) {
  const Value limit = arguments.take_or(name);
  return limit.is_none() || limit.integer() < 0 ? SIZE_MAX : limit.integer();
}

Value list_of_parts(const Value& whole, const std::vector<std::string_view>& parts) {
  List list;
  for (const std::string_view part : parts) list.push_back(part_of(whole.text(), part));
  return list;
}

template <Ends kEnds>
Value strip_method(const Value& self, Arguments& arguments) {
  const Value given = arguments.take_or("chars");
  std::optional<std::string_view> characters;
  if (!given.is_none()) characters = given.str();
  const std::string_view kept = strip(self.str(), kEnds, characters);
  return kept.size() == self.text().size() ? self : part_of(self.text(), kept);
}

template <bool kAtStart>
Value has_affix(const Value& self, Arguments& arguments) {
  const auto matches = [&](const Value& affix) {
    arguments.budget().spend_bytes(affix.text().size());
    return kAtStart ? self.str().starts_with(affix.str()) : self.str().ends_with(affix.str());
  };
  const Value given = arguments.take("affix");
  return given.is_list() ? std::ranges::any_of(given.list(), matches) : matches(given);
}

template <Case kStyle>
Value case_method(const Value& self, Arguments& arguments) {
  arguments.budget().spend(self.text().size() / 2);
  return change_case(self.text(), kStyle);
}

Value split_method(const Value& self, Arguments& arguments) {
  const Value separator = arguments.take_or("sep");
  const size_t limit = take_limit(arguments, "maxsplit");
  return list_of_parts(self, separator.is_none()
                                 ? split_words(self.str(), limit, arguments.budget())
                                 : split(self.str(), separator.str(), limit, arguments.budget()));
}

Value rsplit_method(const Value& self, Arguments& arguments) {
  const Value separator = arguments.take("sep");
  const size_t limit = take_limit(arguments, "maxsplit");
  return list_of_parts(self,
                       split_from_right(self.str(), separator.str(), limit, arguments.budget()));
}

Value splitlines_method(const Value& self, Arguments& arguments) {
  const bool keep_ends = arguments.take_flag("keepends");
  return list_of_parts(self, split_lines(self.str(), keep_ends, arguments.budget()));
}

Value replace_method(const Value& self, Arguments& arguments) {
  const Value old = arguments.take("old");
  const Value replacement = arguments.take("new");
  const size_t limit = take_limit(arguments, "count");
  return replace(self.text(), old.str(), replacement.text(), limit, arguments.budget());
}

Value removeprefix_method(const Value& self, Arguments& arguments) {
  const Value prefix = arguments.take("prefix");
  if (!self.str().starts_with(prefix.str())) return self;
  return self.text().slice(prefix.text().size(), self.text().size());
}

Value removesuffix_method(const Value& self, Arguments& arguments) {
  const Value suffix = arguments.take("suffix");
  if (!self.str().ends_with(suffix.str())) return self;
  return self.text().slice(0, self.text().size() - suffix.text().size());
}

Value find_text_method(const Value& self, Arguments& arguments) {
  const std::string_view text = self.str();
  const size_t at = find(text, arguments.take("sub").str());
  if (at == std::string_view::npos) return int64_t{-1};
  return Value::of_size(count_characters(text.substr(0, at)));
}

Value count_method(const Value& self, Arguments& arguments) {
  const Value wanted = arguments.take("sub");
  return Value::of_size(split(self.str(), wanted.str(), SIZE_MAX, arguments.budget()).size() - 1);
}

Value join_method(const Value& self, Arguments& arguments) {
  const Value items = elements(arguments.take("iterable"), arguments.budget());
  MarkedText text;
  for (size_t i = 0; i < items.list().size(); ++i) {
    if (i > 0) print(self, text, arguments.budget());
    print(items.list()[i], text, arguments.budget());
  }
  return text;
}

Value format_method(const Value& self, Arguments& arguments) {
  const List values(arguments.take_positional());
  return brace_format(self.text(), values, take_entries(arguments), arguments.budget());
}

Value get_method(const Value& self, Arguments& arguments) {
  const Value* found = self.dict().find(arguments.take("key"));
  const Value fallback = arguments.take_or("default");
  return found != nullptr ? *found : fallback;
}

Value items_method(const Value& self, Arguments& arguments) {
  return pairs(self.dict(), arguments.budget());
}

Value keys_method(const Value& self, Arguments& arguments) {
  return elements(self, arguments.budget());
}

Value values_method(const Value& self, Arguments& arguments) {
  arguments.budget().spend(self.dict().size());
  List values;
  for (const auto& entry : self.dict()) values.push_back(entry.second);
  return values;
}

class BoundMethod : public Object {
 public:
  BoundMethod(Builtin method, Value name, Value self)
      : method_(method), name_(std::move(name)), self_(std::move(self)) {}

  std::string_view kind() const override { return "method"; }
  Extent extent() const override { return self_.extent(); }
  Value call(Arguments& arguments) const override {
    return call_builtin(method_, name_.str(), self_, arguments);
  }

 private:
  Builtin method_;
  Value name_;
  Value self_;
};

// What Python's getattr() would find.
Value member(const Value& subject, const Value& name) {
  if (subject.is_object()) return subject.object().attribute(name.str());
  const Builtin method = find_method(subject, name.str());
  if (method == nullptr) return {};
  return {std::make_shared<BoundMethod>(method, name, subject)};
}

}  // namespace

// None of them changes its subject: Hugging Face's sandbox forbids those that would.
Builtin find_method(const Value& subject, std::string_view name) {
  static const Methods of_strings = {
      {"capitalize", case_method<Case::kCapitalized>},
      {"count", count_method},
      {"endswith", has_affix<false>},
      {"find", find_text_method},
      {"format", format_method},
      {"join", join_method},
      {"lower", case_method<Case::kLower>},
      {"lstrip", strip_method<Ends::kLeft>},
      {"removeprefix", removeprefix_method},
      {"removesuffix", removesuffix_method},
      {"replace", replace_method},
      {"rsplit", rsplit_method},
      {"rstrip", strip_method<Ends::kRight>},
      {"split", split_method},
      {"splitlines", splitlines_method},
      {"startswith", has_affix<true>},
      {"strip", strip_method<Ends::kBoth>},
      {"title", case_method<Case::kTitleMethod>},
      {"upper", case_method<Case::kUpper>},
  };
  static const Methods of_mappings = {{"get", get_method},
                                      {"items", items_method},
                                      {"keys", keys_method},
                                      {"values", values_method}};

  if (!subject.is_string() && !subject.is_dict()) return nullptr;
  const Methods& methods = subject.is_string() ? of_strings : of_mappings;
  const auto entry = methods.find(name);
  return entry != methods.end() ? entry->second : nullptr;
}

Value call_builtin(Builtin builtin, std::string_view name, const Value& subject,
                   Arguments& arguments) {
  arguments.budget().spend_bytes(subject.is_string() ? subject.text().size() : 0);
  Value result = builtin(subject, arguments);
  arguments.expect_all_taken(name);
  return result;
}

Value get_attribute(const Value& subject, const Value& name, Budget& budget) {
  Value found = member(subject, name);
  if (!found.is_undefined()) return found;
  return item(subject, name, budget);
}

Value get_item(const Value& subject, const Value& key, Budget& budget) {
  Value found = item(subject, key, budget);
  if (!found.is_undefined() || !key.is_string()) return found;
  return get_attribute(subject, key, budget);
}

}  // namespace shoal::jinja
