#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/error.h"

namespace shoal::hub {

// A place in a JSON file that knows its own name, so that every Error says where the fault is.
// Null counts as absent, and so does any member of what is absent. Shares the parsed file.
class JsonValue {
 public:
  static JsonValue parse(std::string_view text, const std::filesystem::path& source);
  static JsonValue read(const std::filesystem::path& path);
  static JsonValue read_if_present(const std::filesystem::path& path);

  explicit operator bool() const { return json_ != nullptr; }
  bool is_text() const;
  bool is_list() const;

  JsonValue operator[](std::string_view key) const;
  JsonValue otherwise(const JsonValue& other) const { return *this || !other ? *this : other; }
  // Both are empty for what is absent.
  std::vector<JsonValue> items() const;
  std::vector<std::pair<std::string, JsonValue>> members() const;

  // Each throws for a value of another kind, or for an absent one with no fallback.
  std::string text() const;
  double number() const;
  uint64_t size() const;
  uint32_t count() const;
  bool flag_or(bool fallback) const;
  std::string text_or(const std::string& fallback) const { return *this ? text() : fallback; }
  double number_or(double fallback) const { return *this ? number() : fallback; }
  uint32_t count_or(uint32_t fallback) const { return *this ? count() : fallback; }

  // The reason continues a sentence that begins with this value's name.
  template <typename... Reason>
  [[noreturn]] void reject(const Reason&... reason) const {
    fail(name_, ' ', reason...);
  }

 private:
  JsonValue(std::shared_ptr<const nlohmann::json> json, std::string name, bool is_root = false);
  void expect(bool holds, std::string_view kind) const;

  std::shared_ptr<const nlohmann::json> json_;
  std::string name_;
  bool is_root_;
};

}  // namespace shoal::hub
