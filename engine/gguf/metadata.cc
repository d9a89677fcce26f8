#include "engine/gguf/metadata.h"

#include <array>

#include "engine/base/error.h"

namespace shoal::gguf {

void Metadata::add(std::string_view key, Value value) {
  if (!values_.emplace(key, std::move(value)).second) fail("the key ", key, " appears twice");
}

void Metadata::replace(std::string_view key, Value value) {
  values_.insert_or_assign(std::string(key), std::move(value));
}

const Metadata::Value* Metadata::lookup(std::string_view key) const {
  const auto entry = values_.find(key);
  return entry == values_.end() ? nullptr : &entry->second;
}

void Metadata::fail_missing(std::string_view key) { fail("the model file lacks the key ", key); }

void Metadata::fail_wrong_type(std::string_view key, const Value& found, const Value& wanted) {
  constexpr std::array<std::string_view, std::variant_size_v<Value>> kNames = {
      "a boolean",          "an integer",       "a float",          "a string",
      "a list of integers", "a list of floats", "a list of strings"};
  fail("the model file's key ", key, " holds ", kNames.at(found.index()), " where ",
       kNames.at(wanted.index()), " belongs");
}

}  // namespace shoal::gguf
