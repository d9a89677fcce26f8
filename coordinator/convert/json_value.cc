#include "coordinator/convert/json_value.h"

#include <nlohmann/json.hpp>

#include "engine/base/mapped_file.h"

namespace shoal::hub {

using Json = nlohmann::json;

constexpr size_t kLongestKeyShown = 200;

JsonValue::JsonValue(std::shared_ptr<const Json> json, std::string name, bool is_root)
    : json_(json != nullptr && !json->is_null() ? std::move(json) : nullptr),
      name_(std::move(name)),
      is_root_(is_root) {}

JsonValue JsonValue::parse(std::string_view text, const std::filesystem::path& source) {
  try {
    return {std::make_shared<const Json>(Json::parse(text)), source.string(), true};
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    fail(source.string(), " holds damaged JSON:", message.substr(message.find(']') + 1, 200));
  }
}

JsonValue JsonValue::read(const std::filesystem::path& path) {
  const MappedFile file(path);
  return parse({reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()}, path);
}

JsonValue JsonValue::read_if_present(const std::filesystem::path& path) {
  return std::filesystem::exists(path) ? read(path) : JsonValue(nullptr, path.string(), true);
}

bool JsonValue::is_text() const { return *this && json_->is_string(); }

bool JsonValue::is_list() const { return *this && json_->is_array(); }

JsonValue JsonValue::operator[](std::string_view key) const {
  // Every item below copies this name, so a long key would cost its length many times over.
  std::string name = name_ + (is_root_ ? ": " : ".") + std::string(key.substr(0, kLongestKeyShown));
  if (!*this) return {nullptr, std::move(name)};
  expect(json_->is_object(), "an object");
  const auto member = json_->find(key);
  return {{json_, member == json_->end() ? nullptr : &*member}, std::move(name)};
}

std::vector<JsonValue> JsonValue::items() const {
  std::vector<JsonValue> items;
  if (!*this) return items;
  expect(is_list(), "a list");
  for (const Json& item : *json_) {
    items.push_back({{json_, &item}, name_ + '[' + std::to_string(items.size()) + ']'});
  }
  return items;
}

std::vector<std::pair<std::string, JsonValue>> JsonValue::members() const {
  std::vector<std::pair<std::string, JsonValue>> members;
  if (!*this) return members;
  expect(json_->is_object(), "an object");
  for (const auto& member : json_->items())
    members.emplace_back(member.key(), (*this)[member.key()]);
  return members;
}

std::string JsonValue::text() const {
  expect(is_text(), "a string");
  return json_->get<std::string>();
}

double JsonValue::number() const {
  expect(*this && json_->is_number(), "a number");
  return json_->get<double>();
}

uint64_t JsonValue::size() const {
  expect(*this && json_->is_number_unsigned(), "a whole number, zero or more");
  return json_->get<uint64_t>();
}

uint32_t JsonValue::count() const {
  if (size() > INT32_MAX) reject("is too large");
  return static_cast<uint32_t>(size());
}

bool JsonValue::flag_or(bool fallback) const {
  if (!*this) return fallback;
  expect(json_->is_boolean(), "true or false");
  return json_->get<bool>();
}

void JsonValue::expect(bool holds, std::string_view kind) const {
  if (!*this) reject("is missing");
  if (!holds) reject("must be ", kind);
}

}  // namespace shoal::hub
