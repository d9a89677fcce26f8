#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace shoal::gguf {

// The key-value section of a GGUF file, with integers and floats widened. Strings are views
// into the file. Immutable once read, so any thread may call.
//
// `T` is bool, int64_t, double, std::string_view, or a vector of one of the last three.
class Metadata {
 public:
  using Value = std::variant<bool, int64_t, double, std::string_view, std::vector<int64_t>,
                             std::vector<double>, std::vector<std::string_view>>;

  // Throws if the key is there already.
  void add(std::string_view key, Value value);

  void replace(std::string_view key, Value value);

  // Null if the key is absent.
  const Value* lookup(std::string_view key) const;

  // Null if the key is absent; throws if it holds another type.
  template <typename T>
  const T* find(std::string_view key) const {
    const Value* value = lookup(key);
    if (value == nullptr) return nullptr;
    if (!std::holds_alternative<T>(*value)) fail_wrong_type(key, *value, Value(T{}));
    return &std::get<T>(*value);
  }

  // Throws if the key is absent or holds another type.
  template <typename T>
  const T& get(std::string_view key) const {
    const T* value = find<T>(key);
    if (value == nullptr) fail_missing(key);
    return *value;
  }

  template <typename T>
  T get_or(std::string_view key, T fallback) const {
    const T* value = find<T>(key);
    return value != nullptr ? *value : fallback;
  }

 private:
  [[noreturn]] static void fail_missing(std::string_view key);
  [[noreturn]] static void fail_wrong_type(std::string_view key, const Value& found,
                                           const Value& wanted);

  std::map<std::string, Value, std::less<>> values_;
};

}  // namespace shoal::gguf
