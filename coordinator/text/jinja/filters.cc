#include <algorithm>
#include <charconv>
#include <cmath>
#include <unordered_map>

#include "coordinator/text/jinja/builtins.h"
#include "coordinator/text/jinja/operators.h"
#include "coordinator/text/jinja/printing.h"
#include "coordinator/text/jinja/strings.h"

namespace shoal::jinja {
namespace {

// Text.

Value call_method(std::string_view name, const Value& subject, Arguments& arguments) {
  const Value text = to_string(subject, arguments.budget());
  return find_method(text, name)(text, arguments);
}

Value string_filter(const Value& subject, Arguments& arguments) {
  return to_string(subject, arguments.budget());
}

Value trim_filter(const Value& subject, Arguments& arguments) {
  return call_method("strip", subject, arguments);
}

Value replace_filter(const Value& subject, Arguments& arguments) {
  Budget& budget = arguments.budget();
  Arguments as_text(budget, {to_string(arguments.take("old"), budget),
                             to_string(arguments.take("new"), budget), arguments.take_or("count")});
  return call_method("replace", subject, as_text);
}

template <Case kStyle>
Value case_filter(const Value& subject, Arguments& arguments) {
  const Value text = to_string(subject, arguments.budget());
  arguments.budget().spend(text.text().size() / 2);
  return change_case(text.text(), kStyle);
}

Value escape_filter(const Value& subject, Arguments& arguments) {
  MarkedText text = to_string(subject, arguments.budget()).text();
  for (const auto& [mark, entity] :
       {std::pair("&", "&amp;"), {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&#34;"}, {"'", "&#39;"}}) {
    text = replace(text, mark, {entity, text.origin()}, SIZE_MAX, arguments.budget());
  }
  return text;
}

Value format_filter(const Value& subject, Arguments& arguments) {
  return percent_format(to_string(subject, arguments.budget()).text(),
                        List(arguments.take_positional()), arguments.budget());
}

// An indent is given as its text or its width.
Value indent_text(const Value& indent, Budget& budget) {
  if (indent.is_string()) return indent;
  return apply(Operator::kMultiply, Value::of_text(" "), indent, budget);
}

Value indent_filter(const Value& subject, Arguments& arguments) {
  Budget& budget = arguments.budget();
  const Value indent = indent_text(arguments.take_or("width", int64_t{4}), budget);
  const bool indents_first = arguments.take_flag("first");
  const bool indents_blank = arguments.take_flag("blank");
  MarkedText text = subject.text();
  text.append("\n");
  const std::vector<std::string_view> lines = split_lines(text.str(), false, budget);
  MarkedText result;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) result.append("\n", subject.text().origin());
    if (i == 0 ? indents_first : indents_blank || !lines[i].empty()) print(indent, result, budget);
    result.append(part_of(text, lines[i]));
  }
  return result;
}

// Hugging Face's, not Jinja's: it keeps the order of keys, and does not escape HTML.
Value tojson_filter(const Value& subject, Arguments& arguments) {
  JsonStyle style{.ensure_ascii = arguments.take_flag("ensure_ascii")};
  if (const Value indent = arguments.take_or("indent"); !indent.is_none()) {
    style.indent = indent_text(indent, arguments.budget()).text();
  }
  if (const Value separators = arguments.take_or("separators"); separators.is_none()) {
    style.item_separator.append(style.indent ? "," : ", ");
    style.key_separator.append(": ");
  } else {
    if (separators.list().size() != 2) fail("tojson takes two separators");
    style.item_separator = separators.list()[0].text();
    style.key_separator = separators.list()[1].text();
  }
  style.sort_keys = arguments.take_flag("sort_keys");
  return to_json(subject, style, arguments.budget());
}

// Numbers.

std::optional<double> read_number(const Value& value) {
  if (value.is_number() || value.is_undefined()) return value.number();
  if (!value.is_string()) return std::nullopt;
  std::string_view digits = strip(value.str(), Ends::kBoth);
  if (digits.starts_with('+')) digits.remove_prefix(1);
  double number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  if (error != std::errc() || end != digits.end()) return std::nullopt;
  return number;
}

Value int_filter(const Value& subject, Arguments& arguments) {
  Value fallback = arguments.take_or("default", int64_t{0});
  if (subject.is_integral()) return subject.integer();
  const std::optional<double> number = read_number(subject);
  if (!number || !std::isfinite(*number)) return fallback;
  if (std::abs(*number) >= 0x1p63) fail("an integer overflows");
  return static_cast<int64_t>(*number);
}

Value float_filter(const Value& subject, Arguments& arguments) {
  Value fallback = arguments.take_or("default", 0.0);
  if (const std::optional<double> number = read_number(subject)) return *number;
  return fallback;
}

Value abs_filter(const Value& subject, Arguments& arguments) {
  const int64_t sign = subject.number() < 0 ? -1 : 1;
  return apply(Operator::kMultiply, subject, sign, arguments.budget());
}

// Sequences. Where Jinja makes a generator, these make a list.

// The subject's elements, paid for.
Value visit_all(const Value& subject, Arguments& arguments) {
  Value items = elements(subject, arguments.budget());
  arguments.budget().spend_bytes(sizeof(Value), items.list().size());
  return items;
}

// Follows a path such as "function.name" or 0; none leads to the item itself.
Value follow(Value item, const Value& path, Budget& budget) {
  if (path.is_none()) return item;
  if (!path.is_string()) return get_item(item, path, budget);
  for (const std::string_view name : split(path.str(), ".", SIZE_MAX, budget)) {
    int64_t index = 0;
    const bool is_index = std::from_chars(name.begin(), name.end(), index).ptr == name.end();
    item = get_item(item, is_index ? Value(index) : Value::of_text(name), budget);
  }
  return item;
}

struct Keyed {
  Value key;
  Value item;
};

std::vector<Keyed> with_keys(const Value& items, bool case_sensitive, const Value& path,
                             Budget& budget) {
  std::vector<Keyed> keyed;
  for (const Value& item : items.list()) {
    Value key = follow(item, path, budget);
    budget.spend_bytes(key.is_string() ? key.extent().bytes : sizeof(Keyed));
    if (key.is_string() && !case_sensitive) key = change_case(key.text(), Case::kLower);
    keyed.push_back({std::move(key), item});
  }
  return keyed;
}

std::vector<Keyed> take_keys(const Value& subject, Arguments& arguments) {
  const bool case_sensitive = arguments.take_flag("case_sensitive");
  return with_keys(visit_all(subject, arguments), case_sensitive, arguments.take_or("attribute"),
                   arguments.budget());
}

List sorted(std::vector<Keyed> keyed, bool reversed, Budget& budget) {
  std::ranges::stable_sort(keyed, [&](const Keyed& a, const Keyed& b) {
    const std::partial_ordering order = compare(a.key, b.key, budget);
    return reversed ? std::is_gt(order) : std::is_lt(order);
  });
  List list;
  for (Keyed& entry : keyed) list.push_back(std::move(entry.item));
  return list;
}

Value sort_filter(const Value& subject, Arguments& arguments) {
  const bool reversed = arguments.take_flag("reverse");
  return sorted(take_keys(subject, arguments), reversed, arguments.budget());
}

Value dictsort_filter(const Value& subject, Arguments& arguments) {
  Budget& budget = arguments.budget();
  const bool case_sensitive = arguments.take_flag("case_sensitive");
  const int64_t by = arguments.take_or("by", Value::of_text("key")).str() == "value" ? 1 : 0;
  return sorted(with_keys(pairs(subject.dict(), budget), case_sensitive, by, budget),
                arguments.take_flag("reverse"), budget);
}

template <bool kGreatest>
Value extreme_filter(const Value& subject, Arguments& arguments) {
  const List list = sorted(take_keys(subject, arguments), kGreatest, arguments.budget());
  return list.empty() ? Value() : list[0];
}

Value unique_filter(const Value& subject, Arguments& arguments) {
  Dict seen;
  List list;
  for (const auto& [key, item] : take_keys(subject, arguments)) {
    if (!key.is_string()) arguments.budget().spend(seen.size());  // only strings are hashed
    if (seen.find(key) != nullptr) continue;
    seen.set(key, nullptr);
    list.push_back(item);
  }
  return list;
}

Value map_filter(const Value& subject, Arguments& arguments) {
  Budget& budget = arguments.budget();
  const bool by_filter = arguments.has_positional();
  const Value name = arguments.take("attribute");
  const Value fallback = by_filter ? Value(nullptr) : arguments.take_or("default");
  const Arguments passed_on(budget, arguments.take_positional(), arguments.take_named());
  if (by_filter && name.str() == "map") fail("map('map') is not supported");

  List list;
  if (!subject.truthy()) return list;
  const Value items = visit_all(subject, arguments);
  for (const Value& item : items.list()) {
    Arguments own = passed_on;
    const Value result =
        by_filter ? apply_filter(name.str(), item, own) : follow(item, name, budget);
    list.push_back(result.is_undefined() && !fallback.is_none() ? fallback : result);
  }
  return list;
}

enum class Keep : uint8_t { kPassing, kFailing };
enum class Judge : uint8_t { kItem, kAttribute };

template <Keep kKeep, Judge kJudge>
Value select_filter(const Value& subject, Arguments& arguments) {
  Budget& budget = arguments.budget();
  const Value path = kJudge == Judge::kAttribute ? arguments.take("attribute") : Value(nullptr);
  const Value test = arguments.take_or("test");
  const Arguments passed_on(budget, arguments.take_positional(), arguments.take_named());

  List list;
  if (!subject.truthy()) return list;
  const Value items = visit_all(subject, arguments);
  for (const Value& item : items.list()) {
    Arguments own = passed_on;
    const Value judged = follow(item, path, budget);
    const bool passes = test.is_none() ? judged.truthy() : apply_test(test.str(), judged, own);
    if (passes == (kKeep == Keep::kPassing)) list.push_back(item);
  }
  return list;
}

// The subject's elements, or the attribute of each that the next argument names.
List take_column(const Value& subject, Arguments& arguments) {
  const Value path = arguments.take_or("attribute");
  const Value items = visit_all(subject, arguments);
  List column;
  for (const Value& item : items.list()) column.push_back(follow(item, path, arguments.budget()));
  return column;
}

Value join_filter(const Value& subject, Arguments& arguments) {
  const Value separator = arguments.take_or("d", Value());
  Arguments items(arguments.budget(), {Value(take_column(subject, arguments))});
  return call_method("join", separator, items);
}

Value sum_filter(const Value& subject, Arguments& arguments) {
  const List items = take_column(subject, arguments);
  Value total = arguments.take_or("start", int64_t{0});
  for (const Value& item : items) {
    total = apply(Operator::kAdd, std::move(total), item, arguments.budget());
  }
  return total;
}

Value list_filter(const Value& subject, Arguments& arguments) {
  const Value items = visit_all(subject, arguments);
  return List({items.list().begin(), items.list().end()});
}

Value reverse_filter(const Value& subject, Arguments& arguments) {
  const Value sequence = subject.is_string() ? subject : list_filter(subject, arguments);
  return slice(sequence, nullptr, nullptr, int64_t{-1}, arguments.budget());
}

template <int64_t kIndex>
Value element_filter(const Value& subject, Arguments& arguments) {
  const Value sequence = subject.is_string() ? subject : elements(subject, arguments.budget());
  return item(sequence, kIndex, arguments.budget());
}

Value length_filter(const Value& subject, Arguments& /*arguments*/) {
  return Value::of_size(length(subject));
}

Value items_filter(const Value& subject, Arguments& arguments) {
  return subject.is_undefined() ? List() : pairs(subject.dict(), arguments.budget());
}

Value default_filter(const Value& subject, Arguments& arguments) {
  const Value fallback = arguments.take_or("default_value", MarkedText());
  const bool replaces_false = arguments.take_flag("boolean");
  return subject.is_undefined() || (replaces_false && !subject.truthy()) ? fallback : subject;
}

}  // namespace

Value apply_filter(std::string_view name, const Value& subject, Arguments& arguments) {
  static const std::unordered_map<std::string_view, Builtin> filters = {
      {"abs", abs_filter},
      {"capitalize", case_filter<Case::kCapitalized>},
      {"count", length_filter},
      {"d", default_filter},
      {"default", default_filter},
      {"dictsort", dictsort_filter},
      {"e", escape_filter},
      {"escape", escape_filter},
      {"first", element_filter<0>},
      {"float", float_filter},
      {"format", format_filter},
      {"indent", indent_filter},
      {"int", int_filter},
      {"items", items_filter},
      {"join", join_filter},
      {"last", element_filter<-1>},
      {"length", length_filter},
      {"list", list_filter},
      {"lower", case_filter<Case::kLower>},
      {"map", map_filter},
      {"max", extreme_filter<true>},
      {"min", extreme_filter<false>},
      {"reject", select_filter<Keep::kFailing, Judge::kItem>},
      {"rejectattr", select_filter<Keep::kFailing, Judge::kAttribute>},
      {"replace", replace_filter},
      {"reverse", reverse_filter},
      {"safe", string_filter},  // nothing is ever escaped unasked
      {"select", select_filter<Keep::kPassing, Judge::kItem>},
      {"selectattr", select_filter<Keep::kPassing, Judge::kAttribute>},
      {"sort", sort_filter},
      {"string", string_filter},
      {"sum", sum_filter},
      {"title", case_filter<Case::kTitleFilter>},
      {"tojson", tojson_filter},
      {"trim", trim_filter},
      {"unique", unique_filter},
      {"upper", case_filter<Case::kUpper>},
  };
  const auto filter = filters.find(name);
  if (filter == filters.end()) fail("the filter '", name, "' is not supported");
  return call_builtin(filter->second, name, subject, arguments);
}

}  // namespace shoal::jinja
