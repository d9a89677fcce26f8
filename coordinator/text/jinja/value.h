// The values of a template: Python's, as far as JSON and Jinja's literals can make them.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "coordinator/text/marked_text.h"

namespace shoal::jinja {

class Arguments;
class Dict;
class List;
class Object;

// How much there is to a value, counting a shared part each time it appears. It tells what a walk
// over the value will cost, and it caps the nesting, so that such walks may recurse.
struct Extent {
  static constexpr size_t kBytesPerValue = 32;
  static constexpr uint32_t kMaxDepth = 128;

  size_t bytes = kBytesPerValue;
  uint32_t depth = 0;

  // Throws if that makes it too deep.
  void include(Extent part);
};

// Cheap to copy: copies share their contents, which never change while shared.
class Value {
 public:
  enum class Type : uint8_t {
    kUndefined,
    kNone,
    kBool,
    kInteger,
    kFloat,
    kString,
    kList,
    kDict,
    kObject
  };

  Value();  // undefined
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  // NOLINTBEGIN(google-explicit-constructor): a Value is any one of these.
  Value(std::nullptr_t);
  template <std::same_as<bool> Bool>
  Value(Bool truth) : data_(truth) {}
  Value(int64_t integer);
  Value(double number);
  Value(MarkedText text);
  Value(List list);
  Value(Dict dict);
  Value(std::shared_ptr<Object> object);
  // NOLINTEND(google-explicit-constructor)

  static Value of_text(std::string_view text, Origin origin = Origin::kTemplate);
  static Value of_size(size_t size) { return static_cast<int64_t>(size); }
  // `name` is what was looked for, to be told if the value is put to use.
  static Value undefined(Value name);

  Type type() const { return static_cast<Type>(data_.index()); }
  bool is_undefined() const { return type() == Type::kUndefined; }
  bool is_none() const { return type() == Type::kNone; }
  bool is_absent() const { return is_undefined() || is_none(); }
  bool is_bool() const { return type() == Type::kBool; }
  bool is_integral() const { return is_bool() || type() == Type::kInteger; }
  bool is_number() const { return is_integral() || type() == Type::kFloat; }
  bool is_string() const { return type() == Type::kString; }
  bool is_list() const { return type() == Type::kList; }
  bool is_dict() const { return type() == Type::kDict; }
  bool is_object() const { return type() == Type::kObject; }

  // Each throws if the value is of another type.
  int64_t integer() const;
  double number() const;
  const MarkedText& text() const;
  const std::string& str() const { return text().str(); }
  const List& list() const;
  const Dict& dict() const;
  Object& object() const;

  // Null unless the value is of that type and no copy shares it, so that it may grow in place.
  MarkedText* unshared_text();
  List* unshared_list();

  bool truthy() const;
  Extent extent() const;
  // For messages: "a string", "an undefined value ('name')".
  std::string describe() const;
  [[noreturn]] void fail_expecting(std::string_view wanted) const;

 private:
  struct Undefined {
    std::shared_ptr<const MarkedText> name;
  };

  std::variant<Undefined, std::nullptr_t, bool, int64_t, double, std::shared_ptr<MarkedText>,
               std::shared_ptr<List>, std::shared_ptr<const Dict>, std::shared_ptr<Object>>
      data_;
};

class List {
 public:
  List() = default;
  explicit List(std::vector<Value> items, bool is_tuple = false);

  void push_back(Value item);

  size_t size() const { return items_.size(); }
  bool empty() const { return items_.empty(); }
  const Value& operator[](size_t index) const { return items_[index]; }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }
  bool is_tuple() const { return is_tuple_; }
  Extent extent() const { return extent_; }

 private:
  std::vector<Value> items_;
  Extent extent_;
  bool is_tuple_ = false;
};

// Keeps its keys, which are strings, numbers or none, in the order of insertion.
class Dict {
 public:
  void set(Value key, Value value);
  void set(std::string_view key, Value value) { set(Value::of_text(key), std::move(value)); }

  // Null if the key is absent.
  const Value* find(const Value& key) const;
  const Value* find(std::string_view key) const;
  // Undefined if the key is absent.
  Value get(std::string_view key) const;

  size_t size() const { return entries_.size(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  Extent extent() const { return extent_; }

 private:
  static constexpr size_t kUnindexed = 8;  // the first keys are quicker to scan than to hash

  // `size()` if the key is absent.
  size_t position(const Value& key) const;
  size_t position(std::string_view key) const;

  std::vector<std::pair<Value, Value>> entries_;
  std::unordered_map<std::string_view, size_t> index_;
  Extent extent_;
};

// What is not data: a function, a macro, a namespace or a loop's state.
class Object {
 public:
  virtual ~Object() = default;

  virtual std::string_view kind() const = 0;
  virtual Extent extent() const { return {}; }
  // Undefined if there is none.
  virtual Value attribute(std::string_view name) const;
  virtual Value call(Arguments& arguments) const;
};

}  // namespace shoal::jinja
