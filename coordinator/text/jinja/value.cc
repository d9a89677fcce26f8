#include "coordinator/text/jinja/value.h"

#include <algorithm>

#include "engine/base/error.h"

namespace shoal::jinja {

void Extent::include(Extent part) {
  if (part.depth >= kMaxDepth) fail("a value is nested more than ", kMaxDepth, " deep");
  depth = std::max(depth, part.depth + 1);
  bytes = std::min(bytes + part.bytes, SIZE_MAX / 2);
}

Value::Value() = default;
Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

Value::Value(std::nullptr_t) : data_(std::in_place_type<std::nullptr_t>) {}
Value::Value(int64_t integer) : data_(integer) {}
Value::Value(double number) : data_(number) {}
Value::Value(MarkedText text) : data_(std::make_shared<MarkedText>(std::move(text))) {}
Value::Value(List list) : data_(std::make_shared<List>(std::move(list))) {}
Value::Value(Dict dict) : data_(std::make_shared<const Dict>(std::move(dict))) {}
Value::Value(std::shared_ptr<Object> object) : data_(std::move(object)) {}

Value Value::of_text(std::string_view text, Origin origin) {
  return MarkedText(std::string(text), origin);
}

Value Value::undefined(Value name) {
  Value value;
  if (auto* text = std::get_if<std::shared_ptr<MarkedText>>(&name.data_)) {
    value.data_ = Undefined{std::move(*text)};
  }
  return value;
}

int64_t Value::integer() const {
  if (!is_integral()) fail_expecting("an integer");
  return is_bool() ? static_cast<int64_t>(std::get<bool>(data_)) : std::get<int64_t>(data_);
}

double Value::number() const {
  if (!is_number()) fail_expecting("a number");
  return is_integral() ? static_cast<double>(integer()) : std::get<double>(data_);
}

const MarkedText& Value::text() const {
  if (!is_string()) fail_expecting("a string");
  return *std::get<std::shared_ptr<MarkedText>>(data_);
}

const List& Value::list() const {
  if (!is_list()) fail_expecting("a list");
  return *std::get<std::shared_ptr<List>>(data_);
}

const Dict& Value::dict() const {
  if (!is_dict()) fail_expecting("a mapping");
  return *std::get<std::shared_ptr<const Dict>>(data_);
}

Object& Value::object() const {
  if (!is_object()) fail_expecting("a function or a namespace");
  return *std::get<std::shared_ptr<Object>>(data_);
}

MarkedText* Value::unshared_text() {
  const auto* text = std::get_if<std::shared_ptr<MarkedText>>(&data_);
  return text != nullptr && text->use_count() == 1 ? text->get() : nullptr;
}

List* Value::unshared_list() {
  const auto* items = std::get_if<std::shared_ptr<List>>(&data_);
  return items != nullptr && items->use_count() == 1 ? items->get() : nullptr;
}

bool Value::truthy() const {
  if (is_number()) return number() != 0;
  if (is_string()) return !text().empty();
  if (is_list()) return !list().empty();
  if (is_dict()) return dict().size() > 0;
  return is_object();
}

Extent Value::extent() const {
  if (is_string()) return {.bytes = Extent::kBytesPerValue + text().size()};
  if (is_list()) return list().extent();
  if (is_dict()) return dict().extent();
  return is_object() ? object().extent() : Extent();
}

std::string Value::describe() const {
  switch (type()) {
    case Type::kUndefined: {
      const auto& name = std::get<Undefined>(data_).name;
      return name ? "an undefined value ('" + name->str() + "')" : "an undefined value";
    }
    case Type::kNone:
      return "none";
    case Type::kBool:
      return "a boolean";
    case Type::kInteger:
      return "an integer";
    case Type::kFloat:
      return "a float";
    case Type::kString:
      return "a string";
    case Type::kList:
      return "a list";
    case Type::kDict:
      return "a mapping";
    case Type::kObject:
      break;
  }
  return concat("a ", object().kind());
}

void Value::fail_expecting(std::string_view wanted) const {
  fail("expected ", wanted, ", but found ", describe());
}

List::List(std::vector<Value> items, bool is_tuple)
    : items_(std::move(items)), is_tuple_(is_tuple) {
  for (const Value& item : items_) extent_.include(item.extent());
}

void List::push_back(Value item) {
  extent_.include(item.extent());
  items_.push_back(std::move(item));
}

void Dict::set(Value key, Value value) {
  if (!key.is_string() && !key.is_number() && !key.is_none()) key.fail_expecting("a key");
  extent_.include(key.extent());
  extent_.include(value.extent());
  if (const size_t at = position(key); at < size()) {
    entries_[at].second = std::move(value);
    return;
  }
  if (key.is_string() && size() >= kUnindexed) index_.emplace(key.str(), size());
  entries_.emplace_back(std::move(key), std::move(value));
}

const Value* Dict::find(const Value& key) const {
  const size_t at = position(key);
  return at < size() ? &entries_[at].second : nullptr;
}

const Value* Dict::find(std::string_view key) const {
  const size_t at = position(key);
  return at < size() ? &entries_[at].second : nullptr;
}

Value Dict::get(std::string_view key) const {
  const Value* value = find(key);
  return value != nullptr ? *value : Value();
}

size_t Dict::position(const Value& key) const {
  if (key.is_string()) return position(std::string_view(key.str()));
  const auto is_key = [&](const auto& entry) {
    if (key.is_none()) return entry.first.is_none();
    return key.is_number() && entry.first.is_number() && key.number() == entry.first.number();
  };
  return std::ranges::find_if(entries_, is_key) - entries_.begin();
}

size_t Dict::position(std::string_view key) const {
  for (size_t at = 0; at < std::min(size(), kUnindexed); ++at) {
    if (entries_[at].first.is_string() && entries_[at].first.str() == key) return at;
  }
  const auto indexed = index_.find(key);
  return indexed != index_.end() ? indexed->second : size();
}

Value Object::attribute(std::string_view /*name*/) const { return {}; }

Value Object::call(Arguments& /*arguments*/) const { fail("cannot call a ", kind()); }

}  // namespace shoal::jinja
