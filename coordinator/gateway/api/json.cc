#include "coordinator/gateway/api/json.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <vector>

#include "coordinator/gateway/api/api_error.h"
#include "engine/base/error.h"

namespace shoal::gateway {
namespace {

constexpr size_t kEscapeSize = 6;  // \uXXXX

// What reading a request takes for each part of its body, over all the copies that are made.
constexpr size_t kCostOfByte = 8;
constexpr size_t kCostOfValue = 128;
constexpr size_t kCostOfAllocation = 256;  // a string, an array or an object is one
constexpr size_t kCostOfLevel = 16;        // a template may indent a value by its depth

[[noreturn]] void refuse_body(std::string problem) {
  throw ApiError{.message = "the body " + std::move(problem), .code = "invalid_json"};
}

// Whether a \uXXXX escape stands at `at`, for one of the 1,024 code units from `first` on.
bool is_surrogate(std::string_view text, size_t at, unsigned first) {
  if (at + kEscapeSize > text.size() || text.substr(at, 2) != "\\u") return false;
  unsigned unit = 0;
  std::from_chars(text.data() + at + 2, text.data() + at + kEscapeSize, unit, 16);
  return unit >= first && unit < first + 0x400;
}

// Returns the place of the closing quote. On the way it mends halves of surrogate pairs, which
// JavaScript clients send when they cut a tool's output short, and which the parser would refuse.
size_t skip_string(std::string& text, size_t at) {
  while (++at < text.size() && text[at] != '"') {
    if (text[at] != '\\') continue;
    const bool high = is_surrogate(text, at, 0xd800);
    if (high && is_surrogate(text, at + kEscapeSize, 0xdc00)) {
      at += kEscapeSize;
    } else if (high || is_surrogate(text, at, 0xdc00)) {
      text.replace(at, kEscapeSize, "\\ufffd");
    }
    ++at;
  }
  return at;
}

// Runs before the parser, since copying a value recurses, and adding a key searches.
void screen(std::string& text) {
  std::vector<size_t> keys;  // of each open array or object
  size_t values = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char symbol = text[at];
    if (symbol == '"') {
      at = skip_string(text, at);
    } else if (symbol == '[' || symbol == '{') {
      keys.push_back(0);
      ++values;
      if (keys.size() > kMaxJsonDepth) refuse_body(concat("nests deeper than ", kMaxJsonDepth));
    } else if (keys.empty()) {
      continue;
    } else if (symbol == ']' || symbol == '}') {
      keys.pop_back();
    } else if (symbol == ':' && ++keys.back() > kMaxJsonKeys) {
      refuse_body(concat("has an object with more than ", kMaxJsonKeys, " keys"));
    } else if (symbol == ',') {
      ++values;
    }
    if (values > kMaxJsonValues) refuse_body(concat("has more than ", kMaxJsonValues, " values"));
  }
}

// Without the library's tag in front, or its quotation of the input behind.
std::string cause_of(const Json::exception& error) {
  std::string_view message = error.what();
  message.remove_prefix(message.find("] ") + 2);
  return std::string(message.substr(0, std::min<size_t>(message.find("; last read"), 200)));
}

}  // namespace

size_t cost_of_values(std::string_view json) {
  size_t cost = 0;
  size_t depth = 0;
  for (size_t at = 0; at < json.size(); ++at) {
    const char symbol = json[at];
    const bool opens = symbol == '[' || symbol == '{';
    if (opens || symbol == '"') cost += kCostOfAllocation;
    if (opens || symbol == ',')
      cost += kCostOfValue + kCostOfLevel * std::min(depth, kMaxJsonDepth);
    if (opens) {
      ++depth;
    } else if (depth > 0 && (symbol == ']' || symbol == '}')) {
      --depth;
    } else if (symbol == '"') {
      while (++at < json.size() && json[at] != '"') at += json[at] == '\\' ? 1 : 0;
    }
  }
  return cost;
}

std::optional<std::string> model_named_in(std::string& body) {
  class Finder final : public nlohmann::json_sax<Json> {
   public:
    bool null() override { return true; }
    bool boolean(bool /*value*/) override { return true; }
    bool number_integer(int64_t /*value*/) override { return true; }
    bool number_unsigned(uint64_t /*value*/) override { return true; }
    bool number_float(double /*value*/, const std::string& /*text*/) override { return true; }
    bool binary(Json::binary_t& /*value*/) override { return true; }
    bool start_object(size_t /*size*/) override { return ++depth_ <= kMaxJsonDepth; }
    bool start_array(size_t /*size*/) override { return ++depth_ <= kMaxJsonDepth; }
    bool end_object() override { return --depth_ != 0; }
    bool end_array() override { return --depth_ != 0; }
    bool parse_error(size_t /*at*/, const std::string& /*token*/,
                     const Json::exception& /*error*/) override {
      return false;
    }

    bool key(std::string& text) override {
      if (depth_ == 1) key_ = std::move(text);
      return true;
    }
    bool string(std::string& text) override {
      if (text.empty()) return true;  // as Ollama's own program sends beside a `name`
      if (depth_ == 1 && (key_ == "model" || key_ == "name")) found = std::move(text);
      return depth_ != 1 || key_ != "model";
    }

    std::optional<std::string> found;

   private:
    size_t depth_ = 0;
    std::string key_;
  } finder;
  screen(body);
  Json::sax_parse(body, &finder);
  return finder.found;
}

Json parse_body(std::string body, const MemoryMeter& meter) {
  if (body.empty()) refuse_body("is empty; send a JSON object");
  if (body.starts_with("\xff\xfe") || body.starts_with("\xfe\xff")) {
    refuse_body("is in UTF-16; send UTF-8");
  }
  screen(body);
  meter.take(kCostOfByte * body.size() + cost_of_values(body));
  try {
    Json value = Json::parse(body);
    if (!value.is_object()) refuse_body(concat("is a JSON ", value.type_name(), ", not an object"));
    return value;
  } catch (const Json::exception& error) {
    refuse_body("is not valid JSON: " + cause_of(error));
  }
}

size_t bytes_of(const Json& value) {
  constexpr size_t kAllocation = 48;
  size_t bytes = sizeof(Json);
  if (value.is_string()) return bytes + kAllocation + value.get_ref<const std::string&>().size();
  if (!value.is_structured()) return bytes;
  for (auto item = value.begin(); item != value.end(); ++item) {
    bytes += bytes_of(*item) + (value.is_object() ? kAllocation + item.key().size() : 0);
  }
  return bytes + kAllocation;
}

std::string serialize(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Fields::Fields(const Json* object, std::string prefix)
    : object_(object), prefix_(std::move(prefix)) {}

const Json* Fields::find(const std::string& name) const {
  if (object_ == nullptr) return nullptr;
  const auto found = object_->find(name);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

std::optional<bool> Fields::boolean(const std::string& name) const {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_boolean()) expected(name, "true or false");
  return value->get<bool>();
}

std::optional<double> Fields::real(const std::string& name) const {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_number()) expected(name, "a number");
  return value->get<double>();
}

std::optional<int64_t> Fields::integer(const std::string& name, int64_t least, int64_t most) const {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  // Some languages write every number as a float, so 40.0 is whole too.
  const double number = value->is_number() ? value->get<double>() : NAN;
  if (number != std::floor(number) || number < static_cast<double>(least) ||
      number > static_cast<double>(most)) {
    expected(name, concat("a whole number from ", least, " to ", most));
  }
  // Rounding may have let the very largest through.
  return number >= 0x1p63 ? most : value->get<int64_t>();
}

std::optional<std::string> Fields::text(const std::string& name) const {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_string()) expected(name, "a string");
  return value->get<std::string>();
}

Fields Fields::object(const std::string& name) const {
  const Json* value = find(name);
  if (value != nullptr && !value->is_object()) expected(name, "an object");
  return Fields(value, prefix_ + name + ".");
}

std::vector<Fields> Fields::objects(const std::string& name) const {
  const Json* items = find(name);
  if (items == nullptr) return {};
  if (!items->is_array()) expected(name, "an array of objects");
  std::vector<Fields> all;
  for (const Json& item : *items) {
    const std::string place = name + "[" + std::to_string(all.size()) + "]";
    if (!item.is_object()) refuse(place, "must be an object");
    all.emplace_back(&item, path(place) + ".");
  }
  return all;
}

std::string Fields::required_text(const std::string& name) const {
  std::optional<std::string> value = text(name);
  if (!value) expected(name, "a string");
  return std::move(*value);
}

void Fields::refuse(const std::string& name, std::string_view problem, std::string code) const {
  throw ApiError{.message = concat("'", prefix_, name, "' ", problem),
                 .param = prefix_ + name,
                 .code = std::move(code)};
}

void Fields::expected(const std::string& name, std::string_view expected) const {
  const Json* value = find(name);
  if (value == nullptr) refuse(name, concat("is missing; it must be ", expected), "missing_value");
  const std::string found = value->is_string()       ? "a string"
                            : value->is_structured() ? concat("this ", value->type_name())
                                                     : serialize(*value);
  refuse(name, concat("must be ", expected, ", not ", found));
}

}  // namespace shoal::gateway
